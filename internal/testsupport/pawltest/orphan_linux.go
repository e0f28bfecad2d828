package pawltest

import "syscall"

// tiedToParent has the kernel end the process, even a frozen one, if the test dies.
func tiedToParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
