package e2e

import (
	"archive/tar"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

const postgresImage = "registry:5000/workload:postgres"

// pushPostgres makes an image of Debian's package, with GNU tar for the comparisons.
func (c cluster) pushPostgres() {
	c.tb.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pgbench") // the pattern is sound
	if len(found) == 0 {
		c.tb.Fatal("PostgreSQL is not installed; run make postgresql")
	}
	c.pushImage(postgresImage, `
		pg=`+filepath.Dir(filepath.Dir(found[0]))+`
		files="$(ls $pg/bin/* $pg/lib/*.so | grep -v llvm) $(command -v tar)"
		cp -rL --parents $files $(ldd $files | grep -o '/[^ ]* (0x' | cut -d ' ' -f 1 | sort -u) /usr/share/postgresql /usr/share/zoneinfo/UTC .
		ln -sf $pg/bin/* bin; rm bin/tar; cp $(command -v tar) bin
		mkdir etc; echo postgres:x:999:999::/data:/bin/sh >etc/passwd
		install -d -m 700 -o 999 data; install -d -m 1777 tmp`)
}

// A scale of 36 is 540 MB. With little log kept, the volume is mostly tables.
const postgresStack = `
version: "3.8"
services:
  db:
    image: ` + postgresImage + `
    user: postgres
    stop_signal: SIGINT
    stop_grace_period: 1m
    environment: {PGDATA: /data, PGHOST: /tmp}
    command:
      - sh
      - -ec
      - |
        [ -e /data/PG_VERSION ] || { initdb --data-checksums --no-locale; echo host all all all trust >>/data/pg_hba.conf; }
        exec postgres -h '*' -k /tmp -c jit=off -c max_wal_size=64MB
    healthcheck: {test: [CMD, pg_isready], interval: 1s, start_period: 1m}
    volumes: [data:/data]
    deploy: {endpoint_mode: dnsrr}
  client:
    image: ` + postgresImage + `
    init: true
    user: postgres
    environment: {PGHOST: db, PGCONNECT_TIMEOUT: "2"}
    command: [sleep, infinity]
    deploy: {placement: {constraints: [node.role == manager]}}
volumes: {data: {}}
`

const asClient = "docker exec $(docker ps -qf name=s_client) "

func (c cluster) deployPostgres() {
	c.tb.Helper()
	c.pushPostgres()
	c.run(0, "swarmplace data adopt s_db big --force")
	c.deploy("s", postgresStack)
	c.run(0, asClient+"pgbench -q -i -s 36")
	if size := c.query("pg_database_size('postgres')"); size < 500e6 {
		c.tb.Fatalf("the database has %.0f bytes", size)
	}
}

func (c cluster) query(number string) float64 {
	c.tb.Helper()
	value, err := strconv.ParseFloat(strings.TrimSpace(c.run(0, asClient+`psql -Atc "select `+number+`"`).Stdout), 64)
	must(c.tb, err)
	return value
}

// underPgbench runs do at 20 transactions a second, and checks the database. It returns the longest time without a transaction.
func (c cluster) underPgbench(do func()) time.Duration {
	c.tb.Helper()
	before := c.query("count(*) from pgbench_history")
	since := c.query("extract(epoch from localtimestamp)")
	// pgbench ends when it loses its server, and says how many transactions were acknowledged.
	load := c.startIn(c.Manager, asClient+"sh -c 'rm -f /tmp/end; until [ -e /tmp/end ]; do pgbench -n -R 20 -T 2 || sleep 0.1; done'")
	awaitMore := func() {
		c.tb.Helper()
		c.waitFor(asClient + "pg_isready")
		count := c.query("count(*) from pgbench_history")
		c.wait("transactions", func(context.Context) error { return equal(c.query("count(*) from pgbench_history") > count+20, true) })
	}
	awaitMore()
	do()
	awaitMore()
	c.run(0, asClient+"touch /tmp/end")
	result, err := load.Wait(c.tb.Context())
	must(c.tb, err)
	acknowledged := 0.0
	for _, match := range regexp.MustCompile(`actually processed: (\d+)`).FindAllStringSubmatch(result.Stdout, -1) {
		count, _ := strconv.ParseFloat(match[1], 64) // it is digits
		acknowledged += count
	}
	// One may have been committed as the server stopped, without an answer.
	stored := c.query("count(*) from pgbench_history") - before
	if c.tb.Logf("%.0f transactions were acknowledged, and %.0f are stored", acknowledged, stored); stored < acknowledged || stored > acknowledged+1 {
		c.tb.Error("those differ")
	}
	must(c.tb, equal(c.query("sum(abalance) from pgbench_accounts"), c.query("sum(delta) from pgbench_history")))
	c.run(0, asClient+"pg_amcheck --install-missing --heapallindexed postgres")
	gaps := fmt.Sprintf("(select mtime - lag(mtime) over (order by mtime) as gap from pgbench_history where extract(epoch from mtime) > %f) gaps", since)
	return time.Duration(c.query("extract(epoch from max(gap)) from "+gaps) * float64(time.Second))
}

func TestPostgreSQLMovesUnderLoad(t *testing.T) {
	long(t)
	c := freshCluster(t)
	c.deployPostgres()
	stop := c.underPgbench(func() { t.Log(c.run(0, "swarmplace data move s_db small-1 --apply")) })
	c.wantRunning("s_db", counts{"small-1": 1})
	t.Log("the client waited for", stop)
}

// pipeTar copies the volume as an operator would.
func (c cluster) pipeTar(from, to string) {
	c.tb.Helper()
	const shell = "docker run --rm --network host -v s_data:/data -w /data " + postgresImage + " "
	receiver := c.startIn(c.Node(to), shell+"nc -l -p 7000 -e tar -x")
	c.wait("the receiver", func(ctx context.Context) error {
		_, err := c.Node(to).Output(ctx, "grep", ":1B58 ", "/proc/net/tcp", "/proc/net/tcp6")
		return err
	})
	c.on(from, shell+"nc "+c.Node(to).Address+" 7000 -e tar -c .")
	result, err := receiver.Wait(c.tb.Context())
	must(c.tb, err)
	must(c.tb, equal(result.ExitCode, 0))
}

// BenchmarkTheStopOfADataMove gives what a client waits, beside a stop, a copy by tar and a start. It needs root, for tc.
func BenchmarkTheStopOfADataMove(b *testing.B) {
	c := freshCluster(b)
	c.deployPostgres()
	for _, node := range []string{"small-1", "small-2"} {
		c.on(node, "docker pull "+postgresImage)
		c.limitIncoming(c.Node(node), "100mbit")
	}
	ours := c.underPgbench(func() { b.Log(c.run(0, "swarmplace data move s_db small-1 --apply").Stderr) })
	byHand := c.underPgbench(func() {
		c.run(0, "docker service scale -d s_db=0")
		c.wait("the stop", func(context.Context) error { return equal(c.on("small-1", "docker ps -qf name=s_db"), "") })
		c.pipeTar("small-1", "small-2")
		c.run(0, "swarmplace data adopt s_db small-2 --force; docker service scale -d s_db=1")
	})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds(), "stop-s")
	b.ReportMetric(byHand.Seconds(), "by-hand-s")
	b.ReportMetric(ours.Seconds()/byHand.Seconds(), "of-by-hand")
}

// BenchmarkCopyingAnIdleVolume times the whole command beside tar, on data that cannot be compressed.
func BenchmarkCopyingAnIdleVolume(b *testing.B) {
	for _, link := range []string{"100mbit", "unshaped"} {
		b.Run(link, func(b *testing.B) {
			c := freshCluster(b)
			c.pushPostgres()
			c.deployWriter()
			c.run(0, "swarmplace scale s_db=0")
			c.fill(func(archive *tar.Writer) error { return addNoise(archive, "noise", 500*lab.MiB) })
			for _, node := range []string{"big", "small-1", "small-2"} {
				if c.on(node, "docker pull "+postgresImage); link != "unshaped" {
					c.limitIncoming(c.Node(node), link)
				}
			}
			began := time.Now()
			c.pipeTar("big", "small-2")
			byTar, began := time.Since(began), time.Now()
			b.Log(c.run(0, "swarmplace data move s_db small-1 --apply").Stderr)
			ours := time.Since(began)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.Seconds(), "move-s")
			b.ReportMetric(byTar.Seconds(), "tar-s")
			b.ReportMetric(byTar.Seconds()/ours.Seconds(), "of-tar's-speed")
		})
	}
}
