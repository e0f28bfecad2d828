// Package filesource is a pipeline source that sends each line of a file, or of
// a pipe, as one record.
//
// A line ends in LF or CRLF and is sent as UTF-8 without its ending. A BOM is
// dropped, UTF-16 is converted and blank lines are skipped. A line that is not
// text, or lacks the key field, is rejected with its line number: it goes to the
// pipeline's dead-letter handler, or stops the stream.
//
// # Positions
//
// A position holds a checksum of everything before it, so a file that was
// truncated, replaced or edited is refused with [ErrChanged]. The price is that
// each resume reads the file again up to the position.
//
// # Rotation
//
// When the file is renamed and a new one takes its name, the source finishes
// the old file, then any that were rotated in between, then starts the new one.
// To be found after a restart, a rotated file must lie uncompressed beside the
// live one, with a number, a date or "old" added to its name: app.log.1,
// app.log-20260131, app-2026-01-31.log, app.log.old. A rotated file that may be
// later, by its name or by its modification time, is sent even at the risk of
// duplicates, or refused with [ErrChanged] if it is compressed.
package filesource
