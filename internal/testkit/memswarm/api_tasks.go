package memswarm

import (
	"fmt"
	"net/http"
	"strings"

	engine "github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/daemon/cluster/convert"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/state/store"
)

func (s *Swarm) listTasks(r *http.Request) ([]engine.Task, error) {
	filters, err := s.readTaskFilters(r)
	if err != nil {
		return nil, err
	}
	found, err := s.control.ListTasks(r.Context(), &api.ListTasksRequest{Filters: filters})
	if err != nil {
		return nil, err
	}
	tasks := make([]engine.Task, len(found.Tasks))
	for i, task := range found.Tasks {
		if tasks[i], err = convert.TaskFromGRPC(*task); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}

func (s *Swarm) readTaskFilters(r *http.Request) (*api.ListTasksRequest_Filters, error) {
	args, err := readFilters(r, "service", "node", "desired-state", "_up-to-date")
	if err != nil {
		return nil, err
	}
	filters := &api.ListTasksRequest_Filters{
		IDPrefixes:   args.Get("id"),
		NamePrefixes: args.Get("name"),
		Labels:       labelMap(args.Get("label")),
		UpToDate:     args.Contains("_up-to-date"),
	}
	if filters.ServiceIDs, err = lookUpAll(s, "service", args.Get("service"), store.FindServices); err != nil {
		return nil, err
	}
	if filters.NodeIDs, err = lookUpAll(s, "node", args.Get("node"), store.FindNodes); err != nil {
		return nil, err
	}
	for _, name := range args.Get("desired-state") {
		state, isKnown := api.TaskState_value[strings.ToUpper(name)]
		if !isKnown {
			return nil, badRequest(fmt.Errorf("no task state is called %q", name))
		}
		filters.DesiredStates = append(filters.DesiredStates, api.TaskState(state))
	}
	return filters, nil
}

func (s *Swarm) inspectTask(r *http.Request) (engine.Task, error) {
	task, err := fetch(s, "task", r.PathValue("id"), store.FindTasks)
	if err != nil {
		return engine.Task{}, err
	}
	return convert.TaskFromGRPC(*task)
}
