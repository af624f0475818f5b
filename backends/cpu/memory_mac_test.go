package cpu

import (
	"io/fs"
	"testing"
)

func TestMappedWeightsDoNotFillAMac(t *testing.T) {
	const gib, pagesPerGiB = 1 << 30, 1 << 16
	for name, c := range map[string]struct {
		counters map[string]uint32
		wantGiB  int
	}{
		"10 GiB of files": {map[string]uint32{"vm.pagesize": 16384, "vm.page_free_count": pagesPerGiB, "vm.page_pageable_external_count": 10 * pagesPerGiB}, 11},
		"idle programs":   {map[string]uint32{"vm.pagesize": 16384, "vm.page_free_count": pagesPerGiB, "vm.page_pageable_external_count": 0}, 4},
		"a sandbox":       {nil, 4},
	} {
		sysctl := func(name string) (uint32, error) {
			if value, ok := c.counters[name]; ok {
				return value, nil
			}
			return 0, fs.ErrPermission
		}
		if free := availableOnMac(4*gib, sysctl); free != c.wantGiB*gib {
			t.Errorf("%s: %d GiB", name, free/gib)
		}
	}
}
