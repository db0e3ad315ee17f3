version: v2
lint:
  use:
    - STANDARD
  # Calls share one request and one response type, so that a single stream can carry them all.
  except:
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
    - SERVICE_SUFFIX
