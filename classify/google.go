package classify

import (
	"reflect"
	"slices"
)

var (
	gaxError       = typeName{"github.com/googleapis/gax-go/v2/apierror", "APIError"}
	googleAPIError = typeName{"google.golang.org/api/googleapi", "Error"}
)

// googleThrottles are the reasons for which Google's HTTP APIs answer 403 in place of 429.
var googleThrottles = []string{"rateLimitExceeded", "userRateLimitExceeded", "quotaExceeded", "RATE_LIMIT_EXCEEDED"}

// googleRule decides the errors of Google's APIs over HTTP.
func googleRule(n *node) decision {
	throttled := readRetriable.as("http_403_throttled")
	if n.typ == googleAPIError && hasGoogleThrottle(n.field("Errors")) {
		return throttled
	}
	e, ok := n.err.(interface {
		HTTPCode() int
		Reason() string
	})
	if !ok || n.typ != gaxError {
		return undecided
	}
	d := httpStatus(int64(e.HTTPCode()))
	switch {
	case d.class == authentication:
		d.class = rejectedCredential(n.evidence.Credential)
	case d.class == authorization && (slices.Contains(googleThrottles, e.Reason()) || hasGoogleThrottle(n.field("httpErr", "Errors"))):
		return throttled
	}
	return d
}

// hasGoogleThrottle reads a []googleapi.ErrorItem.
func hasGoogleThrottle(items reflect.Value) bool {
	if items.Kind() != reflect.Slice {
		return false
	}
	for _, item := range items.Seq2() {
		if slices.Contains(googleThrottles, item.FieldByName("Reason").String()) {
			return true
		}
	}
	return false
}
