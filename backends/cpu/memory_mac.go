package cpu

// availableOnMac corrects the usual figure, the free and the inactive pages, by the kernel's counters. That figure
// leaves out the pages of files that were read a moment ago, such as the mapped weights, which give way as well.
func availableOnMac(freeAndInactive int, sysctl func(name string) (uint32, error)) int {
	var counters [3]int
	for i, name := range []string{"vm.pagesize", "vm.page_free_count", "vm.page_pageable_external_count"} {
		value, err := sysctl(name)
		if err != nil { // a sandbox may hide them
			return freeAndInactive
		}
		counters[i] = int(value)
	}
	return max(freeAndInactive, counters[0]*(counters[1]+counters[2]))
}
