package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/swarmplace/swarmplace/coordinator/internal/agentapi"
	"github.com/swarmplace/swarmplace/coordinator/internal/backend"
	"github.com/swarmplace/swarmplace/internal/wire"
)

// serveCopy has the agents work on one copy of a volume, and answers with a status at each beat.
func (d *Daemon) serveCopy(w http.ResponseWriter, r *http.Request) {
	var request wire.CopyRequest
	err := agentapi.Decode(w, r, 4<<10, &request)
	if err = cmp.Or(err, wire.CheckVersion(request.Version)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	recorded, err := d.authorise(r.Context(), request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusForbidden)
		return
	}
	nodeID, peerID := recorded.NodeID, ""
	if request.Action == wire.CopySend {
		nodeID, peerID = recorded.SourceID, recorded.NodeID
	}
	order := wire.CopyOrder{
		Action: request.Action, Volume: recorded.Volume, IsFinal: request.IsFinal, BitsPerSec: request.BitsPerSec,
		MayReplace: recorded.State == backend.CopyPartial,
	}
	report := func(status wire.CopyStatus) {
		if json.NewEncoder(w).Encode(status) == nil {
			_ = http.NewResponseController(w).Flush() // a command that has gone ends the request
		}
	}
	report(d.agent.Copy(r.Context(), nodeID, peerID, order, report))
}

// authorise returns the cluster's record of the copy, if that allows the request. On a Swarm, the
// keys are enough to reach this route, but only Docker access on a manager can write the record.
func (d *Daemon) authorise(ctx context.Context, request wire.CopyRequest) (recorded backend.Copy, err error) {
	e, err := d.connect(ctx)
	if err != nil {
		return recorded, err
	}
	defer e.Close()
	view, err := e.Backend.Read(ctx)
	if err != nil {
		return recorded, err
	}
	inventory := view.Inventory()
	recorded = inventory.Copy(request.Volume, request.NodeID)
	isAllowed := map[wire.CopyAction]bool{
		wire.CopySum:    true,
		wire.CopySend:   !inventory.IsReal(recorded) && (recorded.State == backend.CopyAsked || recorded.State == backend.CopyPartial),
		wire.CopyRemove: !inventory.IsReal(recorded) && (recorded.State == backend.CopyStale || recorded.State == backend.CopyPartial),
	}
	if recorded.Ticket != backend.TicketDigest(request.Ticket) || !isAllowed[request.Action] {
		return recorded, errors.New("the cluster's record of this copy does not allow that; another command may have taken it over")
	}
	return recorded, nil
}
