# This directory stands in for the checkout main-repo.
.PHONY: test
test:
	@echo "All tests passed."
