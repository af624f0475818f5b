package cpu

import (
	"testing"
	"testing/fstest"
)

func TestSwapIsNotFreeAndContainerLimitsAreObeyed(t *testing.T) {
	const (
		mib     = 1 << 20
		v2Mount = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
		noLimit = "9223372036854771712"
	)
	for name, c := range map[string]struct {
		cgroup, mounts string
		files          map[string]string
		wantMiB        int
	}{
		"no cgroups":  {"", "", nil, 8000},
		"v2 no limit": {"0::/\n", v2Mount, map[string]string{"memory.max": "max\n", "memory.stat": "anon 104857600\n"}, 8000},
		"v2 container, whose page cache is full": {"0::/\n", v2Mount, map[string]string{
			"memory.max": "1048576000\n", "memory.stat": "anon 104857600\nfile 900000000\nshmem 10485760\n",
		}, 890},
		"v2 parent, shared with a sibling": {"0::/pod/job\n", v2Mount, map[string]string{
			"pod/job/memory.max": "1048576000\n", "pod/job/memory.stat": "anon 0\n",
			"pod/memory.high": "2097152000\n", "pod/memory.stat": "anon 1572864000\n",
		}, 500},
		"v2 over its limit": {"0::/\n", v2Mount, map[string]string{"memory.high": "1000\n", "memory.stat": "anon 2000\n"}, 0},
		"v1 container": {"5:cpu:/other\n4:memory:/docker/abc\n0::/\n",
			"39 36 0:35 /docker/abc /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n40 36 0:36 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
			map[string]string{"memory/memory.limit_in_bytes": "629145600\n", "memory/memory.stat": "total_cache 400000000\ntotal_rss 104857600\n"}, 500},
		"v1 hidden parent": {"4:memory:/\n", "40 36 0:36 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
			map[string]string{"memory/memory.limit_in_bytes": noLimit, "memory/memory.stat": "hierarchical_memory_limit 314572800\n"}, 300},
		"v1 no limit": {"4:memory:/a\n", "40 36 0:36 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
			map[string]string{"memory/a/memory.limit_in_bytes": noLimit}, 8000},
	} {
		root := fstest.MapFS{
			"proc/meminfo":        {Data: []byte("MemTotal: 99999999 kB\nMemAvailable: 8192000 kB\nSwapFree: 1024000 kB\n")},
			"proc/self/cgroup":    {Data: []byte(c.cgroup)},
			"proc/self/mountinfo": {Data: []byte(c.mounts)},
		}
		for path, text := range c.files {
			root["sys/fs/cgroup/"+path] = &fstest.MapFile{Data: []byte(text)}
		}
		if free, err := availableUnder(root); err != nil || free != c.wantMiB*mib {
			t.Errorf("%s: %d MiB, %v", name, free/mib, err)
		}
	}
}
