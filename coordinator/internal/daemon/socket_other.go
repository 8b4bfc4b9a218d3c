//go:build !unix

package daemon

func shareGroup(_, _ string) {}
