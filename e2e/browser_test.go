package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/swarmplace/swarmplace/internal/testkit/lab"
)

// browser is a page in headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// openBrowser fails the test if the page writes to its console, as it does for a script's error or a blocked asset.
func openBrowser(t *testing.T, url string) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(need(t, "chromium")), chromedp.NoSandbox,
		chromedp.WSURLReadTimeout(lab.Patience), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closePage := chromedp.NewContext(ctx)
	messages, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Source != "network" {
				t.Errorf("the console says: %v", message)
			}
		}
	}()
	t.Cleanup(func() {
		closePage()
		stopBrowser()
		<-read
	})
	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 720), chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, lab.Patience)
	defer cancel()
	must(b.t, chromedp.Do(ctx, steps...))
}

// see waits until a JavaScript expression is true. In it, text(selector) and all(selector) read the page.
func (b browser) see(expression string) {
	b.t.Helper()
	const helpers = `const all = (s) => [...document.querySelectorAll(s)], text = (s) => all(s).map((e) => e.innerText).join("\n");`
	must(b.t, lab.Wait(b.ctx, expression, func(ctx context.Context) error {
		holds, err := chromedp.Run(ctx, chromedp.Evaluate[bool]("{"+helpers+"Boolean("+expression+")}"))
		if err != nil {
			return err
		}
		return equal(holds, true)
	}))
}

func (b browser) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	must(b.t, err)
}

// photograph saves what is on the screen into the folder SWARMPLACE_LAB_SCREENSHOTS, if that is set.
func (b browser) photograph(name string) {
	b.t.Helper()
	if folder := os.Getenv("SWARMPLACE_LAB_SCREENSHOTS"); folder != "" {
		image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(folder, name+".png"), image, 0o644))
	}
}
