package classify

import (
	"encoding/json"
	"reflect"
	"strings"
)

var (
	oauthRetrieveError = typeName{"golang.org/x/oauth2", "RetrieveError"}
	pulsarTokenError   = typeName{pulsarPackages + "oauth2", "TokenError"}
)

var oauthCodes = newTable(map[class][]string{
	authentication: {"invalid_client", "invalid_grant"},
	authorization:  {"unauthorized_client", "invalid_scope", "access_denied"},
	readRetriable:  {"temporarily_unavailable", "server_error", "slow_down"}, // also with status 400
	oursFatal:      {"invalid_request"},
})

func oauthRule(n *node) decision {
	if n.typ != oauthRetrieveError && n.typ != pulsarTokenError {
		return oauthText(n.text)
	}
	// The code comes first, since some endpoints send it with status 200.
	code, description := n.stringField("ErrorCode"), n.stringField("ErrorDescription")
	if code == "" {
		code, description = oauthBody(n.field("Body"))
	}
	return oauthCode(code, description).or(httpStatusField(n, "Response", "StatusCode"))
}

func oauthCode(code, description string) decision {
	// Google's answer to an assertion whose times are off.
	if code == "invalid_grant" && strings.Contains(description, "short-lived token") {
		return oursUnknown.as("oauth_clock_skew")
	}
	return oauthCodes.decide(code, "oauth_"+code)
}

// oauthBody parses the response, which the JWT flow leaves to its caller.
func oauthBody(body reflect.Value) (code, description string) {
	var reply struct {
		Code        string `json:"error"`
		Description string `json:"error_description"`
	}
	if body.Kind() != reflect.Slice || body.Len() > maxText || json.Unmarshal(body.Bytes(), &reply) != nil {
		return "", ""
	}
	return reply.Code, reply.Description
}

// oauthText recognises the failed connection that the JWT flow flattens.
func oauthText(text string) decision {
	cause, ok := strings.CutPrefix(text, "oauth2: cannot fetch token: Post ")
	if !ok || strings.HasSuffix(cause, "canceled") {
		return undecided
	}
	for _, sign := range []string{": dial tcp", ": read tcp", ": write tcp", "Client.Timeout exceeded"} {
		if strings.Contains(cause, sign) {
			return readRetriable.as("oauth_unreachable")
		}
	}
	return undecided
}
