version: v2
lint:
  use:
    - STANDARD
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # The services are called PubSub, Keyspace, Streams and Cluster.
    - SERVICE_SUFFIX
