package merge

// Table is what a reader can ask of the database about one table.
type Table interface {
	// LogEnd returns where the next record of the log will start.
	LogEnd() (uint64, error)
	// Writers returns the transactions that are writing to the table, or those of among that still are.
	Writers(among []string) ([]string, error)
	// Pause waits before Writers is asked again.
	Pause() error
	// Chunk reads the next chunk, whose rows are to carry lsn, and hands it to the stream.
	Chunk(lsn uint64) (last bool, _ error)
	// Watermark writes the watermark of that chunk.
	Watermark() error
}

// Read reads a table to its end.
//
// It first waits for the transactions that are writing. Their changes may have been sent before
// the window opened, or be missing from the log because the table was not yet published, so the
// first chunk must see them.
//
// All rows carry an LSN from before that wait, for consumers that keep each key's highest. A change
// that a chunk misses was logged later. A watermark's own LSN would not do: a transaction
// that is open at a watermark has lower ones.
func Read(t Table) error {
	end, err := t.LogEnd()
	if err != nil {
		return err
	}
	for writers := []string(nil); ; {
		if writers, err = t.Writers(writers); err != nil {
			return err
		}
		if len(writers) == 0 {
			break
		}
		if err := t.Pause(); err != nil {
			return err
		}
	}
	for last := false; !last; {
		if last, err = t.Chunk(end - 1); err != nil {
			return err
		}
		if err := t.Watermark(); err != nil {
			return err
		}
	}
	return nil
}
