package channel

import "testing"

func TestThePortAndTheSecurityOfMailImplyEachOther(t *testing.T) {
	type setting struct {
		port     int
		security string
	}
	for typed, want := range map[setting]setting{
		{0, ""}:           {587, startTLS},
		{25, ""}:          {25, startTLS},
		{465, ""}:         {465, implicitTLS},
		{465, "starttls"}: {465, startTLS},
		{0, "implicit"}:   {465, implicitTLS},
		{0, "none"}:       {25, noTLS},
	} {
		var m mailer
		err := m.setServer(Mail{Host: "[::1]", Port: typed.port, TLS: typed.security}, "")
		if got := (setting{m.port, m.security}); err != nil || got != want {
			t.Errorf("%v gives %v and %v, want %v", typed, got, err, want)
		}
	}
}
