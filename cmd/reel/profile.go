package main

import (
	"fmt"
	"io"
	"time"

	"github.com/reel/reel/pipeline"
)

// showProfile lists each stage's time by op, and under each op the sizes that take a hundredth of the stage or more.
func showProfile(w io.Writer, profile *pipeline.Profile) {
	line := func(name string, o pipeline.OpTime) {
		rate := ""
		if o.FLOPs > 0 {
			rate = fmt.Sprintf(" %8.4g TFLOP/s", o.FLOPs/o.Time.Seconds()/1e12)
		}
		say(w, "%-30s %7d calls %10.1f ms%s", name, o.Calls, float64(o.Time)/float64(time.Millisecond), rate)
	}
	for _, stage := range grouped(profile.Ops(), func(o pipeline.OpTime) string { return string(o.Stage) }) {
		whole := total(stage)
		line(string(stage[0].Stage), whole)
		for _, op := range grouped(stage, func(o pipeline.OpTime) string { return o.Op }) {
			line("  "+op[0].Op, total(op))
			for _, size := range op {
				if 100*size.Time >= whole.Time {
					line("    "+size.Size, size)
				}
			}
		}
	}
}

// grouped keeps the order in which the keys first appear.
func grouped(ops []pipeline.OpTime, key func(pipeline.OpTime) string) (groups [][]pipeline.OpTime) {
	position := map[string]int{}
	for _, o := range ops {
		if _, ok := position[key(o)]; !ok {
			position[key(o)] = len(groups)
			groups = append(groups, nil)
		}
		groups[position[key(o)]] = append(groups[position[key(o)]], o)
	}
	return groups
}

func total(ops []pipeline.OpTime) (sum pipeline.OpTime) {
	for _, o := range ops {
		sum.Calls += o.Calls
		sum.Time += o.Time
		sum.FLOPs += o.FLOPs
	}
	return sum
}
