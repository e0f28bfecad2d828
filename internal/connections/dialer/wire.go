package dialer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// This file asks a broker the few questions that must be asked on one particular connection.
// Neither client offers that: each picks the connection itself.

// The API keys that are told apart here.
const (
	keyProduce         = 0
	keyMetadata        = 3
	keySASLHandshake   = 17
	keyAPIVersions     = 18
	keyDescribeConfigs = 32
)

const (
	correlationID = 0x7061776c // far from the clients' own, which count up from zero
	clientID      = "pawl"
	maxResponse   = 1 << 20
)

// errMalformed is an answer that is not Kafka's.
var errMalformed = errors.New("the answer is not in Kafka's protocol")

// followsLogin reports whether p starts a request that a client sends only once it has
// logged in. The bare SASL tokens of old protocol versions start with text or an
// ASN.1 tag, which reads as a larger key than any of these.
func followsLogin(p []byte) bool {
	if len(p) < 8 {
		return false
	}
	key := binary.BigEndian.Uint16(p[4:])
	return key <= keyDescribeConfigs && key != keySASLHandshake && key != keyAPIVersions
}

// clusterID asks for the id of the broker's cluster, which may be empty. The broker
// must be of Kafka 0.11 or later.
func clusterID(conn io.ReadWriter) (string, error) {
	r, err := exchange(conn, keyMetadata, 4, []byte{0, 0, 0, 0, 0}) // no topic, and create none
	if err != nil {
		return "", err
	}
	r.int32() // throttle time
	for brokers := r.int32(); brokers > 0 && r.err == nil; brokers-- {
		_, _, _, _ = r.int32(), r.string(), r.int32(), r.string() // id, host, port and rack
	}
	id := r.string()
	return id, r.err
}

// takesRecords asks which requests the listener serves, which needs no login. It
// reports whether Produce is one of them. At a controller it is not.
func takesRecords(conn io.ReadWriter) (bool, error) {
	r, err := exchange(conn, keyAPIVersions, 0, nil)
	if err != nil {
		return false, err
	}
	if code := r.int16(); code != 0 {
		return false, fmt.Errorf("asking for the broker's versions: Kafka error %d", code)
	}
	found := false
	for keys := r.int32(); keys > 0 && r.err == nil; keys-- {
		found = r.int16() == keyProduce || found
		r.int32() // the oldest and newest versions
	}
	return found, r.err
}

// saslMechanisms returns the SASL mechanisms that the listener offers, and none if it
// does not use SASL. The connection is of no use afterwards.
func saslMechanisms(conn io.ReadWriter) ([]string, error) {
	const unsupportedMechanism = 33 // only this answer lists the others
	r, err := exchange(conn, keySASLHandshake, 1, appendString(nil, "NONE"))
	if err != nil {
		return nil, err
	}
	if r.int16() != unsupportedMechanism {
		return nil, r.err
	}
	var names []string
	for n := r.int32(); n > 0 && r.err == nil; n-- {
		names = append(names, r.string())
	}
	return names, r.err
}

// exchange sends one request, and reads exactly its response.
func exchange(conn io.ReadWriter, key, version uint16, body []byte) (*reader, error) {
	request := binary.BigEndian.AppendUint16(make([]byte, 4, 32), key)
	request = binary.BigEndian.AppendUint16(request, version)
	request = binary.BigEndian.AppendUint32(request, correlationID)
	request = append(appendString(request, clientID), body...)
	binary.BigEndian.PutUint32(request, uint32(len(request)-4)) //nolint:gosec // a few bytes
	if _, err := conn.Write(request); err != nil {
		return nil, err
	}

	var prefix [4]byte
	if _, err := io.ReadFull(conn, prefix[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > maxResponse {
		return nil, errMalformed
	}
	r := &reader{rest: make([]byte, size)}
	if _, err := io.ReadFull(conn, r.rest); err != nil {
		return nil, err
	}
	if r.int32() != correlationID {
		return nil, errMalformed
	}
	return r, nil
}

func appendString(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...) //nolint:gosec // constants
}

// reader takes fields off a response. Past its end it sets err and returns zeros.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.rest, r.err = nil, errMalformed
		return make([]byte, n)
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) int16() int16 { return int16(binary.BigEndian.Uint16(r.take(2))) } //nolint:gosec // signed on the wire
func (r *reader) int32() int32 { return int32(binary.BigEndian.Uint32(r.take(4))) } //nolint:gosec // signed on the wire

// string reads null as empty.
func (r *reader) string() string { return string(r.take(int(max(r.int16(), 0)))) }
