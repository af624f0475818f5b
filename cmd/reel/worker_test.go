//go:build unix

package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"image"
	"image/color"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs/batch"
)

var upscalerFolder, _ = filepath.Abs("../../pipeline/testdata")

// natsServer listens on a loopback port that it picked, and keeps that over a restart.
type natsServer struct {
	*process
	program, address string
	args             []string
}

// newNATS also moves to a new folder.
func newNATS(t *testing.T, args ...string) *natsServer {
	if testing.Short() {
		t.Skip("runs a server and workers")
	}
	s := &natsServer{program: testenv.Program(t, "nats-server"), args: append(args, "--jetstream", "--store_dir", t.TempDir(), "--addr", "127.0.0.1")}
	inNewFolder(t)
	s.start(t, "-1")
	return s
}

func (s *natsServer) start(t *testing.T, port string) {
	s.process = start(t, s.program, append(s.args, "--port", port)...)
	s.address = s.await(t, "Listening for client connections on ", 1)
	s.await(t, "Server is ready", 1)
}

func (s *natsServer) flag() string { return "|--nats|nats://" + s.address }

func (s *natsServer) client(t *testing.T) jetstream.JetStream {
	conn := testenv.Must(nats.Connect("nats://"+s.address, nats.Timeout(time.Minute)))(t)
	t.Cleanup(conn.Close)
	return testenv.Must(jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute)))(t) // a busy machine can stall for longer than the default
}

// worker starts one in a folder of its own, where no path of a job leads anywhere.
func (s *natsServer) worker(t *testing.T, flags string) *process {
	here := testenv.Must(os.Getwd())(t)
	t.Chdir(t.TempDir())
	p := startReel(t, "worker|--backend|cpu"+s.flag()+flags)
	t.Chdir(here)
	return p
}

func (s *natsServer) awaitMessages(t *testing.T, stream string, count int) {
	t.Helper()
	for js := s.client(t); js.Conn().IsConnected(); time.Sleep(20 * time.Millisecond) {
		if found, err := js.Stream(t.Context(), stream); err == nil && found.CachedInfo().State.Msgs == uint64(count) {
			return
		}
	}
	t.Fatalf("%s never had %d messages", stream, count)
}

// submit starts a batch, and once its jobs are queued edits the lease as the server's operator could.
func (s *natsServer) submit(t *testing.T, count int, lease time.Duration) (*process, jetstream.Consumer) {
	p := startReel(t, quickBatch+s.flag())
	p.await(t, "the batch is ", 1)
	s.awaitMessages(t, "REEL_JOBS", count)
	stream := testenv.Must(s.client(t).Stream(t.Context(), "REEL_JOBS"))(t)
	config := (<-stream.ListConsumers(t.Context()).Info()).Config
	config.AckWait = lease
	return p, testenv.Must(stream.CreateOrUpdateConsumer(t.Context(), config))(t)
}

func (s *natsServer) objectsLeft(t *testing.T) int {
	objects, _ := testenv.Must(s.client(t).ObjectStore(t.Context(), "reel"))(t).List(t.Context())
	return len(objects)
}

func TestThreeWorkersOutlastAKillAndARestartOfTheServer(t *testing.T) {
	server := newNATS(t)
	writeManyJobs(t, 60)
	mustRun(t, quickBatch+"|--out-dir|unbroken")
	submitter, _ := server.submit(t, 60, 3*time.Second)
	workers := []*process{server.worker(t, ""), server.worker(t, ""), server.worker(t, "")}
	workers[0].await(t, "made ", 2)
	workers[0].kill()
	submitter.await(t, ": wrote ", 25)
	server.kill()
	for _, p := range []*process{submitter, workers[1], workers[2]} {
		p.await(t, "the connection to NATS is lost", 1)
	}
	_, port, _ := net.SplitHostPort(server.address)
	server.start(t, port)
	if submitter.wait() != 0 {
		t.Fatal(submitter.log)
	}
	wantSameOutputs(t, "out", "unbroken", 60)
	names := map[string]bool{}
	for _, record := range recordsIn(t, "out") {
		names[record.Worker] = true
	}
	if len(names) != 3 {
		t.Errorf("the jobs were done by %v", names)
	}
	server.awaitMessages(t, "REEL_JOBS", 0)
}

func TestInputsTravelAndAStoppedSubmitterCollectsLater(t *testing.T) {
	server := newNATS(t)
	writeLoRA(t, "style.safetensors", false)
	writeLoRA(t, "peft/adapter_model.safetensors", false)
	writeText(t, "peft/adapter_config.json", `{"lora_alpha": 12}`)
	writeText(t, "prompt.txt", "a ball from a file")
	writeSquare(t, "still.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	seeded.Write(t, "models/x2.safetensors", seeded.Set(t, upscalerFolder, "upscaler").Tensors, "")
	rows := []string{
		"prompt,prompt-file,output,init-img,image-crf,lora,disable-image-metadata,video-frames,hires,hires-upscalers-dir,hires-upscaler",
		"a ball,,a/f_%d.png,still.png,0,style:0.5,,9", ",prompt.txt,b.png,,,peft/adapter_model.safetensors", "a ball <lora:style:2>,,c.png,,,,yes",
		"a ball,,d.png,,,,,,yes,models,x2",
	}
	writeText(t, "jobs.csv", append(rows, "a row that goes", "a row that is withdrawn")...)
	submitter, _ := server.submit(t, 6, time.Minute)
	submitter.kill()
	writeText(t, "jobs.csv", append(rows, "a row that goes")...)
	submitter, _ = server.submit(t, 5, time.Minute)
	_ = submitter.Process.Signal(os.Interrupt)
	if submitter.wait() != 130 {
		t.Fatal(submitter.log)
	}
	stranger := server.worker(t, "|--precision|f32")
	stranger.await(t, "takes the jobs", 1)
	worker := server.worker(t, "")
	worker.await(t, "made ", 5)
	for _, p := range []*process{worker, stranger} {
		_ = p.Process.Signal(syscall.SIGTERM)
		p.wait()
	}
	if left, _ := filepath.Glob(os.Getenv("REEL_CACHE_DIR") + "/worker-?"); strings.Contains(stranger.log, "made ") || len(left) > 0 {
		t.Errorf("the workers left %q; the one of another model said:\n%s", left, stranger.log)
	}
	writeText(t, "jobs.csv", rows...)
	wantMade(t, quickBatch+server.flag(), "a/f", "b", "c", "d")
	mustRun(t, quickBatch+"|--out-dir|here")
	wantSameOutputs(t, "out", "here", 13)
	server.awaitMessages(t, "REEL_RESULTS", 0)
	if server.objectsLeft(t) != 0 {
		t.Errorf("%d objects are left", server.objectsLeft(t))
	}
}

func TestAJobThatAlwaysFailsIsSetAside(t *testing.T) {
	server := newNATS(t)
	writeLoRA(t, "spoiled.safetensors", true)
	writeText(t, "jobs.csv", "prompt,lora", "fatal", "spoiled,spoiled", "healthy")
	submitter, consumer := server.submit(t, 3, time.Minute)
	held := []jetstream.Msg{testenv.Must(consumer.Next())(t), testenv.Must(consumer.Next())(t), testenv.Must(consumer.Next())(t)}
	for range 3 { // as if the first job had brought down one worker after another
		_ = held[0].Nak()
		held[0] = testenv.Must(consumer.Next())(t)
	}
	for _, message := range held {
		_ = message.Nak()
	}
	worker := server.worker(t, "")
	code, r := submitter.wait(), recordsIn(t, "out")
	if code != 1 || !strings.Contains(r[0].Error, "set aside") || !strings.Contains(r[1].Error, "NaN") || r[1].Tries != 4 || r[2].Status != batch.Done {
		t.Errorf("exit code %d, and the records %+v", code, r)
	}
	worker.await(t, "try 4 at spoiled", 1)
	server.awaitMessages(t, "REEL_JOBS", 0)
}

// The count of tries is tested here, since a killed server may forget it.
func TestADeadWorkersJobGoesToAnother(t *testing.T) {
	server := newNATS(t)
	writeText(t, "jobs.csv", "prompt,steps", "a ball,60")
	submitter, _ := server.submit(t, 1, 600*time.Millisecond)
	renewals := testenv.Must(server.client(t).Conn().SubscribeSync("$JS.ACK.>"))(t)
	first := server.worker(t, "")
	testenv.Must(renewals.NextMsgWithContext(t.Context()))(t)
	first.kill()
	second := server.worker(t, "")
	if submitter.wait() != 0 {
		t.Fatal(submitter.log)
	}
	if record := recordsIn(t, "out")[0]; record.Tries < 2 || !strings.HasSuffix(record.Worker, fmt.Sprint("/", second.Process.Pid)) {
		t.Errorf("the record is %+v", record)
	}
}

func TestALongJobKeepsItsLease(t *testing.T) {
	server := newNATS(t)
	writeText(t, "jobs.csv", "prompt,steps", "a ball,1000")
	submitter, consumer := server.submit(t, 1, time.Second)
	renewals := testenv.Must(server.client(t).Conn().SubscribeSync("$JS.ACK.>"))(t)
	worker := server.worker(t, "")
	for range 15 { // which is two and a half leases
		message := testenv.Must(renewals.NextMsgWithContext(t.Context()))(t)
		if string(message.Data) != "+WPI" {
			t.Fatalf("the worker sent %q", message.Data)
		}
	}
	if _, err := consumer.Next(jetstream.FetchMaxWait(200 * time.Millisecond)); err == nil {
		t.Fatal("the job was offered to another")
	}
	_ = worker.Process.Signal(syscall.SIGTERM)
	message := testenv.Must(renewals.NextMsgWithContext(t.Context()))(t)
	if worker.wait() != 130 {
		t.Errorf("the worker ended with %q:\n%s", message.Data, worker.log)
	}
	testenv.Must(consumer.Next())(t) // now it is
	submitter.kill()
}

func TestAWorkerTakesNoPathOrModelFromAJob(t *testing.T) {
	server := newNATS(t)
	writeLoRA(t, "style.safetensors", false)
	here := testenv.Must(os.Getwd())(t)
	model := server.worker(t, "").await(t, "takes the jobs for the model ", 1)
	js, sent := server.client(t), 0
	for message, says := range map[string]string{
		`"output": "a.png", "job": {"prompt": ["a"], "lora": ["HERE/style"]}`:                           "did not come with the job",
		`"output": "a.png", "job": {"prompt-file": ["HERE/style.safetensors"]}`:                         "did not come with the job",
		`"output": "a.png", "job": {"prompt": ["<lora:HERE/style>"]}`:                                   "no folder of LoRAs",
		`"output": "a.png", "job": {"prompt": ["<lora:style>"], "lora-model-dir": ["HERE"]}`:            "did not come with the job",
		`"output": "a.png", "job": {"prompt": ["a"], "VAE": ["HERE/style.safetensors"]}`:                "cannot set a worker's vae",
		`"output": "HERE/a.png", "job": {"prompt": ["a"]}`:                                              "more than a file's name",
		`"output": "a.png", "job": {"prompt": ["a"], "trace": ["HERE/t.safetensors"]}`:                  "cannot set a worker's trace",
		`"output": "a.png", "job": {"prompt": ["a"], "hires": ["1"], "hires-upscaler": ["HERE/style"]}`: "did not come with the job",
	} {
		sent++
		data := `{"version": 1, ` + strings.ReplaceAll(message, "HERE", here) + "}"
		testenv.Must(js.Publish(t.Context(), fmt.Sprintf("reel.jobs.%s.batch.%d", model, sent), []byte(data)))(t)
		server.awaitMessages(t, "REEL_RESULTS", sent)
		var answer struct{ Error string }
		result := testenv.Must(testenv.Must(js.Stream(t.Context(), "REEL_RESULTS"))(t).GetMsg(t.Context(), uint64(sent)))(t)
		_ = json.Unmarshal(result.Data, &answer)
		if !strings.Contains(answer.Error, says) {
			t.Errorf("%s gives %s", message, result.Data)
		}
	}
}

func TestCredentialsAndTLSAreTheServers(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	own := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	writeFile(t, cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: testenv.Must(x509.CreateCertificate(rand.Reader, own, own, public, private))(t)}))
	writeFile(t, key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testenv.Must(x509.MarshalPKCS8PrivateKey(private))(t)}))
	server := newNATS(t, "--tlsverify", "--tlscert", cert, "--tlskey", key, "--tlscacert", cert, "--user", "farm", "--pass", "sesame")
	writeText(t, "jobs.csv", "prompt", "a ball")
	tls := "|--nats-ca|" + cert + "|--nats-cert|" + cert + "|--nats-key|" + key
	for flags, says := range map[string]string{
		"|--nats|tls://farm:sesame@" + server.address:          "certificate signed by unknown authority",
		"|--nats|tls://farm:sesame2@" + server.address + tls:   "Authorization Violation",
		"|--nats|tls://farm:sesame%zz@" + server.address + tls: "--nats is no URL",
		tls: "--nats-ca has no effect without --nats",
	} {
		if _, log, code := reel(t.Context(), quickBatch+flags); code == 0 || !strings.Contains(log, says) || strings.Contains(log, "sesame") {
			t.Errorf("%s: exit code %d:\n%s", flags, code, log)
		}
	}
	flags := "|--nats|tls://farm:sesame@" + server.address + tls
	startReel(t, "worker|--backend|cpu"+flags)
	wantMade(t, quickBatch+flags, "a-ball")
}
