package main

import (
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/cluster"
	"github.com/reel/reel/models"
)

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

// refuseNATSFlags is for a command that does not use NATS. The settings may have them all the same.
func refuseNATSFlags(c *cli.Context) error {
	for _, flag := range natsFlags("")[1:] {
		if name := flag.Names()[0]; c.IsSet(name) && !settingsOf(c).applied.has(name) {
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

func workerCommand() *cli.Command {
	return &cli.Command{
		Name:      "worker",
		Usage:     "run the jobs that reel batch --nats submits for one model, until interrupted",
		UsageText: "reel worker --nats nats://render-host:4222 --model " + exampleModel(models.Video),
		Flags:     slices.Concat(natsFlags(""), processFlags()),
		Action:    runWorker,
	}
}

func runWorker(c *cli.Context) error {
	log := newSharedLog(c)
	report := func(output string, stats jobs.Stats, err error) {
		fields := append(statsFields(output, stats), "try", stats.Tries)
		if err != nil {
			log.emit(failedEvent, fmt.Sprintf("try %d at %s failed: %v", stats.Tries, output, err), append(fields, "error", err.Error())...)
			return
		}
		stats.Worker = "" // it is this process
		log.emit(resultEvent, "made "+output+describeStats(stats), fields...)
	}
	worker := cluster.Worker{Server: natsFrom(c), Config: log.config(c, jobFrom(c)), Report: report}
	return worker.Run(c.Context)
}
