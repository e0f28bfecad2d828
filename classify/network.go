//nolint:errorlint // A rule reads one error; the walk does the unwrapping.
package classify

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql/driver"
	"io"
	"io/fs"
	"net"
	"os"
	"reflect"
	"syscall"
)

var errnos = map[syscall.Errno]decision{
	syscall.ECONNREFUSED: readRetriable.as("connection_refused"),
	syscall.ECONNRESET:   readRetriable.as("connection_reset"),
	syscall.EPIPE:        readRetriable.as("connection_reset"),
	syscall.ETIMEDOUT:    readRetriable.as("timeout"),
	syscall.ENOSPC:       oursUnknown.as("disk_full"),
	syscall.EMFILE:       oursUnknown.as("too_many_files"),
	syscall.EIO:          oursUnknown.as("io_error"),
}

// unexportedErrors are the standard library's that can only be matched by name.
var unexportedErrors = map[typeName]decision{
	{"net", "canceledError"}:                 oursUnknown.as("canceled"),
	{"net", "timeoutError"}:                  readRetriable.as("timeout"),
	{"net/http", "timeoutError"}:             readRetriable.as("timeout"),
	{"net/http", "tlsHandshakeTimeoutError"}: readRetriable.as("timeout"),
}

// genericRule knows the standard library. It compares by identity, because
// errors.Is takes a network timeout for context.DeadlineExceeded, and it
// ignores net.Error, which that error and every Errno satisfy.
func genericRule(n *node) decision {
	switch n.err {
	case context.Canceled:
		return oursUnknown.as("canceled")
	case context.DeadlineExceeded:
		return oursUnknown.as("deadline_exceeded")
	case net.ErrClosed:
		return oursUnknown.as("socket_closed")
	case driver.ErrBadConn:
		return readRetriable.as("sql_connection_lost")
	case os.ErrDeadlineExceeded:
		return readRetriable.as("timeout")
	case io.EOF, io.ErrUnexpectedEOF:
		if n.network {
			return readRetriable.as("eof")
		}
		return undecided
	}
	switch e := n.err.(type) {
	case syscall.Errno:
		return errnos[e]
	case *net.OpError:
		return networkOperation(e)
	case *net.DNSError: // even "no such host": names come and go with their pods
		return readRetriable.as("dns")
	case *tls.CertificateVerificationError, x509.UnknownAuthorityError, x509.HostnameError, x509.CertificateInvalidError:
		return readFatal.as("tls_certificate")
	case tls.RecordHeaderError:
		return readFatal.as("tls_not_spoken")
	case x509.SystemRootsError:
		return oursFatal.as("tls_no_roots")
	case *fs.PathError:
		return fileOperation(e)
	}
	return unexportedErrors[n.typ]
}

func networkOperation(e *net.OpError) decision {
	switch e.Op {
	case "dial", "proxyconnect", "read", "readfrom", "write", "writeto":
		return readRetriable.as("network")
	case "remote error":
		if nameOf(e.Err) == (typeName{"crypto/tls", "alert"}) {
			return cmp.Or(coded("tls_alert", codeOf(reflect.ValueOf(e.Err))), readUnknown.as("tls_alert_other"))
		}
	}
	return undecided
}

// fileOperation is never AUTH: nobody on another side refused us.
func fileOperation(e *fs.PathError) decision {
	switch e.Err {
	case syscall.ENOENT, fs.ErrNotExist:
		return oursFatal.as("file_not_found")
	case syscall.EACCES, fs.ErrPermission:
		return oursFatal.as("file_permission")
	}
	return undecided
}
