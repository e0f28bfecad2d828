// Package connect tests the command's ways to log in against Apache Kafka.
package connect
