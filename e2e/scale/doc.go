// Package scale measures what many streams in one process cost, on Apache Kafka and PostgreSQL.
package scale
