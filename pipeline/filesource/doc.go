// Package filesource is a pipeline source that sends each line of a file, or of a pipe, as one record.
// [New] reads one log, [FromReader] a pipe, and a [Set] all the logs that some patterns match.
//
// A line ends in LF or CRLF, and is sent without its ending as the bytes that it is. A byte order mark is dropped,
// UTF-16 that has one is converted, gzip and zstd are decompressed, and blank lines are skipped. A line that is too
// long, or lacks the key field, is rejected with its line number: it goes to the pipeline's dead-letter handler, or
// stops the stream.
//
// A log is a live file, and the files that rotation makes of it by renaming or copying. They are looked for beside
// the live one, and in any [WithRotatedDir], under its name with a number, a date or "old" added. A position has a
// checksum of each, and every file that has none of those is sent, oldest first. If lines that were not sent are
// gone, the source fails with [ErrChanged].
package filesource
