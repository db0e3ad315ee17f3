# Three coordinators on one machine, for trying Allot out. See docs/kubernetes.md.
# There is no TLS, so whoever reaches them is an admin: this machine's users, and this project's containers.
name: allot

x-container: &container
  image: allot:latest
  # `make image` builds it. One of that name in a public registry would be a stranger's.
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    ALLOT_ENDPOINTS: node1:7400,node2:7400,node3:7400
    ALLOT_INSECURE: "true"
    ALLOT_LISTEN: 0.0.0.0:7400
    ALLOT_DATA_DIR: /var/lib/allot/data

x-node: &node
  <<: *container
  restart: unless-stopped
  tmpfs: [/tmp]

services:
  node1:
    <<: *node
    command: [serve, --advertise, "node1:7400"]
    ports: ["127.0.0.1:7400:7400"]
    volumes: ["node1:/var/lib/allot"]

  node2:
    <<: *node
    command: [serve, --advertise, "node2:7400"]
    ports: ["127.0.0.1:7401:7400"]
    volumes: ["node2:/var/lib/allot"]

  node3:
    <<: *node
    command: [serve, --advertise, "node3:7400"]
    ports: ["127.0.0.1:7402:7400"]
    volumes: ["node3:/var/lib/allot"]

  found:
    <<: *container
    command: [cluster, init, --if-needed, --wait, 5m]
    depends_on: [node1, node2, node3]

volumes:
  node1:
  node2:
  node3:
