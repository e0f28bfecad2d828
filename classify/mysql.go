package classify

import (
	"reflect"
	"strings"
)

var mysqlError = typeName{"github.com/go-sql-driver/mysql", "MySQLError"}

// mysqlNumbers holds the error numbers of MySQL and MariaDB. They come before the SQLSTATE, which
// is the same for a missing permission, a quota and a mistake in the syntax.
var mysqlNumbers = newNumberTable(map[class][]int64{
	authentication: {1045, 1251, 1698, 1820, 1862, 3118, 4151}, // wrong, expired or locked
	refused:        {1129, 1130, 3159},                         // this host may not connect, or not in clear
	authorization:  {1044, 1142, 1143, 1227, 1370},
	readFatal:      {1049, 1146}, // unknown database, unknown table
	readRetriable: {
		1040, 1203, 1226, 1637, // too many connections, queries or transactions
		1021, 1037, 1041, 1114, 1135, // out of disk, memory or threads
		1205, 1412, 1615, // a lock's timeout, or a table that has just changed
		1290, 1792, 1836, // a replica, as during a failover
		1927, 4031, // the server ended the connection
	},
	oursUnknown: {1317, 1969, 3024}, // a statement's timeout, or our own cancel
	oursFatal:   {1046, 1153},       // no database was chosen, or a packet is too large
})

// mysqlClasses holds the first two characters of SQLSTATEs.
var mysqlClasses = newTable(map[class][]string{
	authentication: {"28"},
	readRetriable:  {"08", "40"},
	oursFatal:      {"0A", "21", "22", "23", "42"},
})

// mysqlTexts are the driver's own errors, which have no type.
var mysqlTexts = map[string]decision{
	"invalid connection":                                      readRetriable.as("mysql_connection_lost"),
	"TLS requested but server does not support TLS":           readFatal.as("mysql_no_tls"),
	"this authentication plugin is not supported":             oursFatal.as("mysql_configuration"),
	"this user requires clear text authentication":            oursFatal.as("mysql_configuration"),
	"this user requires mysql native password authentication": oursFatal.as("mysql_configuration"),
	"this user requires old password authentication":          oursFatal.as("mysql_configuration"),
}

func mysqlRule(n *node) decision {
	if n.typ != mysqlError {
		if strings.HasPrefix(n.text, "invalid DSN: ") {
			return oursFatal.as("mysql_configuration")
		}
		sentence, _, _ := strings.Cut(n.text, ". ")
		return mysqlTexts[sentence]
	}
	number, _ := n.intField("Number")
	state, _ := reflect.TypeAssert[[5]byte](n.field("SQLState"))
	return mysqlCode(number, string(state[:2]))
}

func mysqlCode(number int64, stateClass string) decision {
	return mysqlNumbers.number("mysql_", number).
		or(mysqlClasses.decide(stateClass, "mysql_class_"+stateClass)).
		or(oursUnknown.as("mysql_other"))
}
