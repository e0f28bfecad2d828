//go:build unix && !linux

package pawltest

import "syscall"

// tiedToParent can do nothing here. An orphan ends when its restarts are spent.
func tiedToParent() *syscall.SysProcAttr { return nil }
