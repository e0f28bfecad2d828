package unpack

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/logtest"
)

func TestTextThatStartsLikeAMagicNumberPassesUnchanged(t *testing.T) {
	for _, text := range []string{"", "(", "(\n", "P*", "P*M\n", "\x1f", "plain\n"} {
		got, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(text))))
		require.NoError(t, err)
		assert.Equal(t, text, string(got))
	}
}

func TestDamageIsToldFromAFailureOfTheInput(t *testing.T) {
	broken := errors.New("broken")
	for _, ext := range []string{".gz", ".zst"} {
		packed := logtest.Pack(t, ext, "one\n")
		got, err := io.ReadAll(NewReader(strings.NewReader(packed + packed)))
		require.NoError(t, err)
		assert.Equal(t, "one\none\n", string(got))

		for n := MagicBytes; n < len(packed); n++ {
			_, err = io.ReadAll(NewReader(strings.NewReader(packed[:n])))
			require.ErrorIs(t, err, ErrDamaged, "%s cut to %d bytes", ext, n)
			_, err = io.ReadAll(NewReader(io.MultiReader(strings.NewReader(packed[:n]), iotest.ErrReader(broken))))
			require.Equal(t, broken, err)
		}
	}
}
