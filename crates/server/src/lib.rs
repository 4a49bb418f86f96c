//! A belfry node: RESP, gRPC and HTTP over one broker.
