package dialer

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// broker has one response ready, and ignores what it is sent.
type broker struct {
	*bytes.Reader
	io.Writer
}

func answering(body string) broker {
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(body)))
	return broker{bytes.NewReader(append(frame, "pawl"+body+"next"...)), io.Discard}
}

// metadata has no throttle, one broker without a rack, the cluster id, a controller and no topic.
const metadata = "\x00\x00\x00\x00" + "\x00\x00\x00\x01" + "\x00\x00\x00\x07\x00\x01h\x00\x00\x23\x84\xff\xff" +
	"\x00\x02id" + "\x00\x00\x00\x07" + "\x00\x00\x00\x00"

func TestClusterIDReadsItsResponseAndNoMore(t *testing.T) {
	b := answering(metadata)
	id, err := clusterID(b)
	require.NoError(t, err)
	assert.Equal(t, "id", id)
	assert.Equal(t, len("next"), b.Len())

	_, err = clusterID(answering(metadata[:23]))
	assert.ErrorIs(t, err, errMalformed)
}

func TestFollowsLoginTellsRequestsFromTheLogin(t *testing.T) {
	for start, want := range map[string]bool{
		"\x00\x00\x00\x09": true,  // Produce
		"\x00\x03\x00\x0c": true,  // Metadata
		"\x00\x16\x00\x04": true,  // InitProducerId
		"\x00\x12\x00\x03": false, // ApiVersions
		"\x00\x11\x00\x01": false, // SaslHandshake
		"\x00\x24\x00\x01": false, // SaslAuthenticate
		"\x00u\x00p":       false, // a bare PLAIN token
		"n,,n":             false, // a bare SCRAM token
		"\x60\x82\x02\x00": false, // a bare Kerberos token
		"":                 false,
	} {
		assert.Equal(t, want, followsLogin([]byte("\x00\x00\x00\x20"+start)), "%q", start)
	}
}

// Whatever a response holds, it is read whole, and is either understood or malformed.
func FuzzResponses(f *testing.F) {
	for _, seed := range []string{"", metadata, "\x00\x00\x7f\xff\xff\xff", "\x00\x21\x00\x00\x00\x01\x00\x05PLAIN"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		body = body[:min(len(body), 1<<16)]
		b := answering(body)
		if id, err := clusterID(b); err == nil {
			assert.Contains(t, body, id)
		} else {
			assert.ErrorIs(t, err, errMalformed)
		}
		assert.Equal(t, len("next"), b.Len())
		if names, err := saslMechanisms(answering(body)); err == nil {
			assert.LessOrEqual(t, len(names), len(body)/2)
		}
		if _, err := takesRecords(answering(body)); err == nil {
			assert.GreaterOrEqual(t, len(body), 6)
		}
	})
}
