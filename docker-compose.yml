# Three Kafka brokers and a PostgreSQL, for trying pawl out and for its tests.
# They listen on loopback only, and `docker compose down -v` removes their data.
#
#   Kafka       127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094
#   PostgreSQL  postgres://pawl:pawl@127.0.0.1:5432/pawl?sslmode=disable
name: pawl

x-broker: &broker
  image: apache/kafka:${PAWL_KAFKA_VERSION:-4.4.0}
  healthcheck:
    # A broker opens this port only once it has joined the cluster.
    test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
    interval: 2s
    retries: 60

x-broker-settings: &broker-settings
  CLUSTER_ID: cGF3bC1kZXYtY2x1c3Rlcg
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:19093,2@kafka-2:19093,3@kafka-3:19093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:19093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_HEAP_OPTS: -Xms256m -Xmx512m
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2
  KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

services:
  kafka-1:
    <<: *broker
    ports: ["127.0.0.1:9092:9092"]
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka-1:19092

  kafka-2:
    <<: *broker
    ports: ["127.0.0.1:9093:9092"]
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9093,INTERNAL://kafka-2:19092

  kafka-3:
    <<: *broker
    ports: ["127.0.0.1:9094:9092"]
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9094,INTERNAL://kafka-3:19092

  postgres:
    image: postgres:17
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_USER: pawl
      POSTGRES_PASSWORD: pawl
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=pawl]
      interval: 2s
      retries: 30
