package classify

import "strconv"

// httpStatus is the table for every SDK that reports an HTTP status.
func httpStatus(status int64) decision {
	var c class
	switch {
	case status < 400 || status > 599:
		return undecided
	case status == 401:
		c = authentication
	case status == 403:
		c = authorization
	case status == 404:
		c = readFatal
	case status == 408 || status == 421 || status == 423 || status == 425 || status == 429 || status >= 500:
		c = readRetriable
	default:
		c = oursFatal
	}
	return c.as("http_" + strconv.FormatInt(status, 10))
}

// httpStatusField applies the table to a field of n.
func httpStatusField(n *node, path ...string) decision {
	status, _ := n.intField(path...)
	return httpStatus(status)
}
