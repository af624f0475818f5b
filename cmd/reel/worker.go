package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/cluster"
	"github.com/reel/reel/models"
)

func natsFlags(g group) []cli.Flag {
	return []cli.Flag{
		g.text("nats", "`URL` of the NATS server that connects batches to workers; it may have a password or token, and tls:// requires TLS"),
		g.text("nats-creds", "NATS credentials `FILE`"),
		g.text("nats-ca", "PEM `FILE` of the CA that signed the server's certificate (default: the system's)"),
		g.text("nats-cert", "PEM `FILE` with this client's certificate"),
		g.text("nats-key", "PEM `FILE` with this client's private key"),
	}
}

func natsFrom(c *cli.Context) cluster.Server {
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
		if err != nil {
			log.say("try %d at %s failed: %v", stats.Tries, output, err)
			return
		}
		stats.Worker = "" // it is this process
		log.say("made %s%s", output, describeStats(stats))
	}
	worker := cluster.Worker{Server: natsFrom(c), Config: log.config(c, jobFrom(c)), Report: report}
	return worker.Run(c.Context)
}
