// Package cdc tests PostgreSQL change capture against real servers: PostgreSQL, Apache
// Kafka and Debezium. Its tests need the build tag e2e.
package cdc
