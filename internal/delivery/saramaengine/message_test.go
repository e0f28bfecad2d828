package saramaengine

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestHeaderKeysTakeOneArrayThatIsKeptOnlyWhileItFits(t *testing.T) {
	m, key := new(message), strings.Repeat("k", 200)
	load := func(headers int) {
		m.Load(nil, nil, time.Time{}, 0, headers, headers*len(key))
		for range headers {
			m.AddHeader(key, nil)
		}
	}
	load(30)
	require.Same(t, &m.headerKeys[0], &m.native.Headers[0].Key[0])
	require.Zero(t, testing.AllocsPerRun(5, func() { load(30) }))
	load(0)
	require.LessOrEqual(t, cap(m.headerKeys), spareKeyBytes)
}

func TestReusedMessageKeepsNoneOfSaramasPrivateState(t *testing.T) {
	m := new(message)
	var private []reflect.Value
	for field, value := range reflect.ValueOf(&m.native).Elem().Fields() {
		if !field.IsExported() && value.CanInt() {
			reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem().SetInt(1)
			private = append(private, value)
		}
	}
	require.NotEmpty(t, private)
	m.Load(nil, nil, time.Time{}, 0, 0, 0)
	for _, value := range private {
		require.Zero(t, value.Int())
	}
}
