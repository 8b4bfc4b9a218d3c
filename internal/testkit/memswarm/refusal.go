package memswarm

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/moby/moby/api/types/common"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// refusal is an error of the engine's own. All others are SwarmKit's, and read as they would after gRPC.
type refusal struct {
	code    int
	message string
}

func (r refusal) Error() string { return r.message }

func notFound(kind, name string) error {
	return refusal{http.StatusNotFound, fmt.Sprintf("%s %s not found", kind, name)}
}

func badRequest(err error) error { return refusal{http.StatusBadRequest, err.Error()} }

var httpCodes = map[codes.Code]int{
	codes.AlreadyExists:      http.StatusConflict,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.NotFound:           http.StatusNotFound,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.Unimplemented:      http.StatusNotImplemented,
}

func refuse(w http.ResponseWriter, err error) {
	r, isOwn := errors.AsType[refusal](err)
	if !isOwn {
		rpc := status.Convert(err)
		r = refusal{cmp.Or(httpCodes[rpc.Code()], http.StatusInternalServerError), rpc.Err().Error()}
	}
	answer(w, r.code, common.ErrorResponse{Message: r.message})
}
