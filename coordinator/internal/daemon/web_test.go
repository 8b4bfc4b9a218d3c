package daemon

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestWhoMaySeeTheDashboard(t *testing.T) {
	const password = "a long password"
	for _, c := range []struct {
		set, given, url string
		want            int
	}{
		{"", "", "http://localhost:7948/metrics", http.StatusOK},
		{"", "", "http://[::1]/", http.StatusOK},
		{"", "", "http://rebound.example:7948/v1/overview", http.StatusForbidden},
		{password, "", "http://localhost/metrics", http.StatusUnauthorized},
		{password, "another password", "http://manager/", http.StatusUnauthorized},
		{password, password, "http://manager/", http.StatusOK},
		{password, "", "http://manager/healthz", http.StatusOK},
		{password, "", "http://manager/healthz/../metrics", http.StatusUnauthorized},
	} {
		request, response := httptest.NewRequest(http.MethodGet, c.url, nil), httptest.NewRecorder()
		request.SetBasicAuth("anyone", c.given)
		guarded(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), c.set).ServeHTTP(response, request)
		if response.Code != c.want {
			t.Errorf("%+v: got %d", c, response.Code)
		}
	}
}
