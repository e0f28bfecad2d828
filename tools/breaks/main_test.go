package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/releases"
)

func TestOnlyWhatTheManualShowsNeedsAnUpgradeStep(t *testing.T) {
	const manual = "Call `producer.Dial`, `Barrier` and sender.Close(ctx), with pipeline.Stream{Store: s}. Implement `checkpoint.Store`.\n" +
		"See `WithOld`, `WithOlder` and `mocks.NewCluster`. A Room is no code in a manual. // or NewCollector"
	const changelog = "## Since bbb\n`producer.WithOld` is gone. Barrier is no code, and `DialAll` is another name.\n" +
		"## From aaa to bbb\n`WithOlder` is gone.\n"
	changes, err := releases.ChangesSince("bbb", changelog)
	require.NoError(t, err)
	for line, breaks := range map[string]bool{
		"- ./producer.Dial: removed":                                               true,
		"- ./producer.Dial: changed from func() to func(int)":                      true,
		"- ./producer.(*Sender).Barrier: removed":                                  true,
		"- ./producer.(*Base).Close, method set of *Sender: removed":               true,
		"- ./pipeline.Stream.Store: changed from int to string":                    true,
		"- ./checkpoint.Store.Watch: added":                                        true,
		"- package example.com/pawl/mocks: removed":                                true,
		"- ./metrics.NewCollector: removed":                                        true,
		"- ./producer.Dial: changed from func(*x/internal/a.T) to func(*settings)": false,
		"- ./producer.Dial: changed from func(*int) to func(*settings)":            true,
		"- ./producer.WithOlder: removed":                                          true,
		"- ./producer.WithOld: removed":                                            false,
		"- ./producer.manual: changed from struct{} to int":                        false,
		"- ./producer.(*Sender).Room: removed":                                     false,
		"- package example.com/pawl/unshown: removed":                              false,
		"- ./pipeline.Stream: old is comparable, new is not":                       false,
		"- ./producer.Dial: changed from x/internal/a.T to x/internal/b.T":         false,
	} {
		assert.Equal(t, breaks, len(unannounced(line+"\n", manual, changes)) == 1, line)
	}

	changes, err = releases.ChangesSince("aaa", changelog)
	require.NoError(t, err)
	assert.Empty(t, unannounced("- ./producer.WithOlder: removed\n- ./producer.WithOld: removed\n", manual, changes))
	_, err = releases.ChangesSince("ccc", changelog)
	assert.ErrorContains(t, err, "no section")
}
