package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

func devicesCommand() *cli.Command {
	return &cli.Command{
		Name:  "devices",
		Usage: "list the GPUs and the CPU, fastest first, with their VRAM, kernels and measured speed, and say why a back end is absent",
		Action: func(c *cli.Context) error {
			for _, device := range pipeline.Devices() {
				describeDevice(c.App.Writer, device)
			}
			return nil
		},
	}
}

// describeDevice writes a line that starts with the device's name, and under it what is known of its kernels.
func describeDevice(w io.Writer, device pipeline.Device) {
	text := device.Description
	if device.Memory > 0 {
		text += fmt.Sprintf(", %.1f GiB", float64(device.Memory)/(1<<30))
	}
	if device.MaxBuffer > 0 {
		text += fmt.Sprintf(" in buffers of up to %d MiB", device.MaxBuffer>>20)
	}
	if device.Err != nil {
		text = strings.TrimSuffix(fmt.Sprintf("unavailable: %v (%s)", device.Err, text), " ()")
	}
	say(w, "%-8s %s", device.Name, text)
	detail := func(format string, args ...any) { say(w, "%8s "+format, append([]any{""}, args...)...) }
	if device.Driver != "" {
		detail("driver: %s", device.Driver)
	}
	kernels := device.Kernels
	if kernels == nil {
		return
	}
	if device.Driver != "" {
		detail("kernels: %s", describeSets(kernels))
	}
	for _, set := range kernels.Sets {
		if set.MatMul > 0 {
			detail("speed of %s: %s", set.Name, describeSpeed(set))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kernels.Faults)) {
		detail("faulty: %s %s", name, kernels.Faults[name])
	}
}

func describeSets(kernels *pipeline.Kernels) string {
	var names []string
	for _, set := range kernels.Sets {
		switch {
		case set.Name != kernels.Chosen:
			names = append(names, set.Name)
		case kernels.Int8:
			names = append(names, set.Name+" (chosen, with int8)")
		default:
			names = append(names, set.Name+" (chosen)")
		}
	}
	return strings.Join(names, ", ")
}

func describeSpeed(set pipeline.KernelSet) string {
	text := fmt.Sprintf("matmul %.3g, attention %.3g, F32 matmul %.3g TFLOP/s", set.MatMul/1e12, set.Attention/1e12, set.F32/1e12)
	if set.Int8 > 0 {
		text += fmt.Sprintf("; int8 matmul %.4g TOP/s", set.Int8/1e12)
	}
	return text
}

// deviceTitle names a device that has been opened.
func deviceTitle(device pipeline.Device) string {
	if device.Driver == "" || device.Kernels == nil || device.Kernels.Chosen == "" {
		return fmt.Sprintf("%s (%s)", device.Name, device.Description)
	}
	return fmt.Sprintf("%s (%s), %s kernels", device.Name, device.Description, device.Kernels.Chosen)
}
