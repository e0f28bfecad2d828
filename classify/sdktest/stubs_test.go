package sdktest

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
)

const (
	authn       = "AUTH/authentication FATAL"
	authz       = "AUTH/authorization FATAL"
	mod         = "AUTH/missing_or_denied FATAL"
	unspecified = "AUTH/unspecified FATAL"
	readFatal   = "SOURCE_READ FATAL"
	readRetry   = "SOURCE_READ RETRIABLE"
	readUnknown = "SOURCE_READ UNKNOWN"
	oursFatal   = "UNCLASSIFIED FATAL"
	oursRetry   = "UNCLASSIFIED RETRIABLE"
	oursUnknown = "UNCLASSIFIED UNKNOWN"

	htmlPage = "<html><body>Forbidden</body></html>"
)

func expect(t *testing.T, err error, want, code string) classify.Verdict {
	t.Helper()
	require.Error(t, err)
	v := classify.Classify(err)
	got := classify.Verdict{Category: v.Category, Reason: v.Reason, Disposition: v.Disposition}
	assert.Equal(t, want+" "+code, got.String()+" "+v.Code, "%T: %v", err, err)
	return v
}

func static(err error) error {
	return classify.WithEvidence(err, classify.Evidence{Credential: classify.StaticCredential})
}

// answer returns the URL of a server that gives one answer to everything.
// The headers are pairs of a name and a value.
func answer(t *testing.T, status int, body string, headers ...string) string {
	t.Helper()
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(s.Close)
	return s.URL
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// silent returns an address that accepts connections and never answers.
func silent(t *testing.T) string { return listen(t).Addr().String() }

// refusing returns an address that refuses connections. It is the near end of
// a connection that stays open, so no other process can start listening there.
func refusing(t *testing.T) string {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", silent(t))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

// serve returns an address whose connections go to handle. It then closes
// its side in good order, since a reset could overtake the reply.
func serve(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	l := listen(t)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				handle(conn)
				_ = conn.(*net.TCPConn).CloseWrite()
			})
			wg.Go(func() {
				<-t.Context().Done()
				_ = conn.Close()
			})
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	return l.Addr().String()
}

// greet returns an address that sends the same bytes on every connection.
func greet(t *testing.T, reply []byte) string {
	t.Helper()
	return serve(t, func(conn net.Conn) { _, _ = conn.Write(reply) })
}
