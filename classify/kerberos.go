package classify

import "strings"

const kerberosPackages = "github.com/jcmturner/gokrb5/v8/"

var (
	kerberosClientError = typeName{kerberosPackages + "krberror", "Krberror"}
	kerberosServerError = typeName{kerberosPackages + "messages", "KRBError"}
)

var kerberosCodes = newNumberTable(map[class][]int64{
	oursUnknown:    {33, 37},           // ticket not yet valid, clock skew
	authentication: {1, 6, 18, 23, 24}, // client expired, unknown or revoked; password expired or wrong
	authorization:  {12},               // policy
	oursFatal:      {7},                // unknown service
	readRetriable:  {29},               // service unavailable
})

func kerberosRule(n *node) decision {
	switch n.typ {
	case kerberosServerError:
		if code, ok := n.intField("ErrorCode"); ok {
			return kerberosCodes.number("kerberos_", code)
		}
	case kerberosClientError:
		// It has only strings, and its text starts with its root cause.
		return kerberosText(clip(n.err.Error()))
	}
	return kerberosText(n.text)
}

// kerberosText reads text, because gokrb5 flattens the KDC's reply into its
// own error, and that error again when it renews a ticket.
func kerberosText(text string) decision {
	const rootCause = "[Root cause: "
	_, reply, hasReply := strings.Cut(text, "KRB Error: (")
	if !hasReply && !strings.Contains(text, rootCause) {
		return undecided
	}
	coded := undecided
	if code, rest, ok := leadingNumber(reply); ok && strings.HasPrefix(rest, ")") {
		coded = kerberosCodes.number("kerberos_", code)
	}
	has := func(s string) bool { return strings.Contains(text, s) }
	switch {
	case coded.decided() && coded.class == oursUnknown:
		return coded
	case has("clock skew with KDC too large"):
		return oursUnknown.as("kerberos_clock_skew")
	case has("matching key not found"):
		return oursFatal.as("kerberos_keytab")
	case coded.decided():
		return coded
	case has(rootCause + "Configuration_Error]"):
		return oursFatal.as("kerberos_configuration")
	case has(rootCause + "Networking_Error]"):
		return readRetriable.as("kerberos_unreachable")
	case has(rootCause+"Decrypting_Error]") && has("password/keytab incorrect"):
		return authentication.as("kerberos_wrong_key")
	}
	return undecided
}
