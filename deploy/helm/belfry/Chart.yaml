apiVersion: v2
name: belfry
description: A clustered pub/sub broker for Redis and gRPC clients
type: application
version: 0.1.0
appVersion: 0.1.0
# For the preStop sleep, which needs no shell in the image.
kubeVersion: ">=1.30.0-0"
