package classify

var (
	franzRegistryError     = typeName{franzPackages + "sr", "ResponseError"}
	confluentRegistryError = typeName{"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/rest", "Error"}
	riferreiRegistryError  = typeName{"github.com/riferrei/srclient", "Error"}
)

// registryRule knows the schema registry clients.
func registryRule(n *node) decision {
	switch n.typ {
	case franzRegistryError:
		return httpStatusField(n, "StatusCode")
	case confluentRegistryError, riferreiRegistryError:
		// These keep only the body's error_code: a status, or a status with
		// two more digits.
		code, _ := n.intField("Code")
		if code >= 10000 {
			code /= 100
		}
		return httpStatus(code)
	}
	return undecided
}
