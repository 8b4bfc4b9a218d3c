package agentapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// CopyPath takes a [wire.CopyRequest].
const CopyPath = "/v1/copy"

// Copy returns the last status of a request about a volume, and gives report the earlier ones.
func (c Client) Copy(ctx context.Context, request wire.CopyRequest, report func(wire.CopyStatus)) (last wire.CopyStatus, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The agent waits less for the others, so that it can say which has gone silent.
	const patience = wire.CopySilence + Timeout
	silence := time.AfterFunc(patience, func() { cancel(fmt.Errorf("the agent at %s has gone silent", c.place)) })
	defer silence.Stop()
	request.Version = wire.Version
	encoded, err := json.Marshal(request)
	if err != nil {
		return last, err
	}
	body, err := c.Open(ctx, http.MethodPost, CopyPath, encoded)
	if errors.Is(err, ErrNoRoute) {
		return last, fmt.Errorf("the agent at %s is too old to copy volumes; upgrade swarmplace there", c.place)
	} else if err != nil {
		return last, cmp.Or(context.Cause(ctx), err)
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; report(last) {
		if err := decoder.Decode(&last); err != nil {
			return last, cmp.Or(context.Cause(ctx), fmt.Errorf("lost touch with the agent at %s: %w", c.place, err))
		}
		if silence.Reset(patience); last.Done {
			return last, last.Err()
		}
	}
}
