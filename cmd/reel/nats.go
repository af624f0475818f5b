package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/cluster"
	"github.com/reel/reel/pipeline"
)

// This file has the flags for NATS, and the commands that list and cancel its jobs.

const demoName = "demo"

func natsFlags(g group) []cli.Flag {
	return []cli.Flag{
		g.text("nats", "`URL` of the NATS server that connects to workers, or none; it may have a password or token, and tls:// requires TLS"),
		g.text("nats-creds", "NATS credentials `FILE`"),
		g.text("nats-ca", "PEM `FILE` of the CA that signed the server's certificate (default: the system's)"),
		g.text("nats-cert", "PEM `FILE` with this client's certificate"),
		g.text("nats-key", "PEM `FILE` with this client's private key"),
	}
}

func usesNATS(c *cli.Context) bool { return c.IsSet("nats") && c.String("nats") != "none" }

// refuseNATSFlags is an error for those that have no effect without --nats. The settings may have them all the same.
func refuseNATSFlags(c *cli.Context) error {
	for _, flag := range natsFlags("")[1:] {
		if name := flag.Names()[0]; !usesNATS(c) && c.IsSet(name) && !settingsOf(c).applied.has(name) {
			return usagef("--%s has no effect without --nats; add that, or leave it out", name)
		}
	}
	return nil
}

func natsFrom(c *cli.Context) cluster.Server {
	if !usesNATS(c) {
		return cluster.Server{}
	}
	return cluster.Server{
		URL: c.String("nats"), Credentials: c.String("nats-creds"), CA: c.String("nats-ca"), Cert: c.String("nats-cert"), Key: c.String("nats-key"),
	}
}

// modelNames has what a job names of its model, without folders. It leaves out a folder that is only searched for parts.
func modelNames(job jobs.Job) (names []string) {
	for _, o := range options.All() {
		isSearched := o.Name == "model" && job.Has("diffusion-model") && weightsAt(job.Text("model")) != ""
		if isModelFile(o) && job.Text(o.Name) != "" && !isSearched {
			names = append(names, filepath.Base(job.Text(o.Name)))
		}
	}
	return names
}

// absentModel is modelNames if this machine lacks the model, or has yet to download it.
func absentModel(job jobs.Job) []string {
	name := cmp.Or(job.Text("diffusion-model"), job.Text("model"))
	if name == "" || weightsAt(name) != "" {
		return nil
	}
	named, _ := pipeline.Models() // without a cache, none is present
	if slices.ContainsFunc(named, func(m pipeline.NamedModel) bool { return m.Present && strings.EqualFold(m.Name, name) }) {
		return nil
	}
	return modelNames(job)
}

func jobsCommand() *cli.Command {
	return &cli.Command{
		Name:      "jobs",
		Usage:     "list the workers and the jobs on a NATS server",
		UsageText: "reel jobs --nats nats://render-host:4222 [ID]",
		Flags:     append(natsFlags(""), group("").integer("limit", "most `jobs` to list", "50"), group("").toggle("json", "print JSON, with whole IDs and prompts")),
		Args:      true,
		Action:    withOperands(listJobs),
	}
}

func listJobs(c *cli.Context, ids []string) error {
	limit := 50
	if c.IsSet("limit") {
		limit = c.Int("limit")
	}
	if len(ids) > 1 || limit < 0 {
		return usagef("jobs takes one ID at most, and a --limit of 0 or more")
	}
	list, err := natsFrom(c).List(c.Context, strings.Join(ids, ""), limit, func(text string) { note(c, "%s", text) })
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return json.NewEncoder(c.App.Writer).Encode(list)
	}
	return showListing(c.App.Writer, list)
}

func showListing(w io.Writer, list cluster.Listing) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells { // they are other people's text
			cells[i] = harmless(fmt.Sprintf("%.60s", strings.Join(strings.Fields(cell), " ")))
		}
		say(table, "%s", strings.Join(cells, "\t"))
	}
	row("WORKER", "DEVICE", "MODEL", "MODEL ID", "JOB")
	for _, worker := range list.Workers {
		for _, device := range worker.Devices {
			row(worker.Name, device.Name, worker.Names[0], worker.Model, cluster.ShortID(device.Job))
		}
	}
	row()
	row("BATCH", "QUEUED", "RUNNING", "TO COLLECT")
	unlisted := -len(list.Jobs)
	for _, batch := range list.Batches {
		row(cluster.ShortID(batch.ID), fmt.Sprint(batch.Queued), fmt.Sprint(batch.Running), fmt.Sprint(batch.Ended))
		unlisted += batch.Queued + batch.Running
	}
	row()
	row("JOB", "STATUS", "AGE", "OUTPUT", "PROMPT")
	for _, job := range list.Jobs {
		status := job.Status
		if job.Stage != "" {
			status = fmt.Sprintf("%s %.0f%%", job.Stage, 100*job.Fraction)
		}
		row(cluster.ShortID(job.ID), status, max(time.Since(job.Submitted), 0).Round(time.Second).String(), job.Output, job.Prompt)
	}
	if unlisted > 0 {
		row(fmt.Sprintf("and %d more; see --limit", unlisted))
	}
	return table.Flush()
}

func cancelCommand() *cli.Command {
	return &cli.Command{
		Name:      "cancel",
		Usage:     "cancel jobs or whole batches on a NATS server, by the IDs from reel jobs",
		UsageText: "reel cancel --nats nats://render-host:4222 ID...",
		Flags:     natsFlags(""),
		Args:      true,
		Action: withOperands(func(c *cli.Context, ids []string) error {
			if len(ids) == 0 {
				return usagef("name a job or a batch; reel jobs lists their IDs")
			}
			count, err := natsFrom(c).Cancel(c.Context, ids, func(text string) { note(c, "%s", text) })
			if count > 0 {
				say(c.App.ErrWriter, "canceled %d of the jobs", count)
			}
			return err
		}),
	}
}
