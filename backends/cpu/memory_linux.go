package cpu

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

func availableMemory() (int, error) { return availableUnder(os.DirFS("/")) }

// availableUnder is what the kernel can give without swapping, or less if a cgroup around the process has a limit.
// Libraries tell that limit, but not how much of it is taken.
func availableUnder(root fs.FS) (int, error) {
	system, err := readCounters(root, "proc/meminfo")
	if err != nil {
		return 0, err
	}
	free := system["MemAvailable:"] << 10
	for _, dir := range memoryCgroups(root) {
		stat, _ := readCounters(root, dir+"/memory.stat") // absent where the controller is off
		// The page cache, which holds the mapped weights, gives way and so does not count. Version 1 has the "total_" keys.
		used := max(stat["anon"]+stat["shmem"], stat["total_rss"]+stat["total_shmem"])
		if limit, ok := stat["hierarchical_memory_limit"]; ok { // which includes cgroups that a container cannot see
			free = min(free, limit-used)
		}
		for _, name := range []string{"memory.max", "memory.high", "memory.limit_in_bytes"} {
			text, _ := fs.ReadFile(root, dir+"/"+name)
			if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil { // "max" is no limit
				free = min(free, limit-used)
			}
		}
	}
	return max(free, 0), nil
}

// readCounters parses lines of a name and a number.
func readCounters(root fs.FS, name string) (map[string]int, error) {
	text, err := fs.ReadFile(root, name)
	counters := map[string]int{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			if value, err := strconv.Atoi(fields[1]); err == nil {
				counters[fields[0]] = value
			}
		}
	}
	return counters, err
}

// memoryCgroups lists the folders of the process's cgroups, of both versions, and of their ancestors that are mounted.
func memoryCgroups(root fs.FS) (dirs []string) {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // absent in some sandboxes
	own := map[string]string{}                              // by the type of the file system
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // ID, controllers, path
		if len(fields) == 3 && fields[1] == "" {
			own["cgroup2"] = fields[2]
		} else if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), "memory") {
			own["cgroup"] = fields[2]
		}
	}
	mounts, _ := fs.ReadFile(root, "proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after) // system has the type, the source and the options
		if len(mount) < 5 || len(system) < 3 || own[system[0]] == "" {
			continue
		}
		if system[0] == "cgroup" && !slices.Contains(strings.Split(system[2], ","), "memory") {
			continue
		}
		mountRoot, mountPoint := strings.TrimSuffix(mount[3], "/"), strings.TrimPrefix(mount[4], "/")
		inside, ok := strings.CutPrefix(own[system[0]]+"/", mountRoot+"/")
		if !ok {
			continue
		}
		for dir := path.Clean("/" + inside); dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, mountPoint+dir)
		}
		dirs = append(dirs, mountPoint)
	}
	return dirs
}
