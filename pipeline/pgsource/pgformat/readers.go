package pgformat

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/big"
	"strconv"

	"github.com/pawl/pawl/pipeline/pgsource/internal/jsonscan"
)

// reader is the reverse of an appender: it returns PostgreSQL's text for a value's JSON. It
// may return anything for JSON that its appender did not write, so callers encode the text again.
type reader func(value []byte) []byte

func readInteger(value []byte) []byte {
	if _, rest := leadingInt(value); len(rest) > 0 {
		return nil
	}
	return value
}

func readNumber(value []byte) []byte {
	if _, err := strconv.ParseFloat(string(textOf(value)), 64); err != nil {
		return nil
	}
	return textOf(value)
}

func readBool(value []byte) []byte { return value[:min(1, len(value))] }

func bytesOf(value []byte) []byte {
	data, _ := base64.StdEncoding.AppendDecode(nil, textOf(value))
	return data
}

func readBytea(value []byte) []byte { return hex.AppendEncode([]byte(`\x`), bytesOf(value)) }

func readDecimal(scale int) reader {
	return func(value []byte) []byte {
		data := bytesOf(value)
		n := new(big.Int).SetBytes(data)
		if len(data) > 0 && data[0] >= 0x80 {
			n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
		}
		number, ok := new(big.Rat).SetString(fmt.Sprintf("%de%d", n, -scale))
		if !ok {
			return nil
		}
		return []byte(number.FloatString(max(0, scale)))
	}
}

func readVariableDecimal(value []byte) []byte {
	scale, _ := leadingInt(jsonscan.Member(value, `"scale"`))
	return readDecimal(int(int16(scale)))(jsonscan.Member(value, `"value"`))
}
