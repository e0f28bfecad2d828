//go:build unix && !linux

package tail

import "os"

func fileID(_ *os.File, info os.FileInfo) int64 { return inodeOf(info) }

func hasWriter(*os.File) (has, known bool) { return false, false }
