package saramaclient

import (
	"bytes"
	"io"

	"github.com/IBM/sarama"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

type encoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

// zstdWindow is how far back zstd looks. An encoder holds twice as much, which by default would be 16 MiB.
const zstdWindow = 256 << 10

func newEncoder(codec sarama.CompressionCodec, level int) (encoder, error) {
	switch {
	case codec == sarama.CompressionLZ4:
		w := lz4.NewWriter(nil)
		return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
	case codec == sarama.CompressionGZIP && level == sarama.CompressionLevelDefault:
		return gzip.NewWriter(nil), nil
	case codec == sarama.CompressionGZIP:
		return gzip.NewWriterLevel(nil, level)
	case level == sarama.CompressionLevelDefault:
		level = 3
	}
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(level)), zstd.WithWindowSize(zstdWindow), zstd.WithEncoderConcurrency(1))
}

// compress returns nil if the config has no compression.
func (c *client) compress(records []byte) (_ []byte, err error) {
	p := &c.cfg.Producer
	if p.Compression == sarama.CompressionNone {
		return nil, nil
	}
	if p.Compression == sarama.CompressionSnappy {
		return xerial.Encode(nil, records), nil
	}
	w, pooled := c.encoders.Get().(encoder)
	if !pooled {
		if w, err = newEncoder(p.Compression, p.CompressionLevel); err != nil {
			return nil, err
		}
	}
	defer c.encoders.Put(w)
	var compressed bytes.Buffer
	w.Reset(&compressed)
	if _, err = w.Write(records); err == nil {
		err = w.Close()
	}
	return compressed.Bytes(), err
}
