# Renders each template, as a Gramine project's Makefile would. Put Gramine's commands in PATH first:
#   sedge gramine-links ~/.local/bin
#   make && gramine-direct bash -c 'ls /bin | head -n 3'

ARCH_LIBDIR ?= /lib/x86_64-linux-gnu
LOG_LEVEL ?= error

APPS = bash nginx python redis sqlite

bash_PROGRAM = /bin/bash
nginx_PROGRAM = /usr/sbin/nginx
python_PROGRAM = /usr/bin/python3
redis_PROGRAM = /usr/bin/redis-server
sqlite_PROGRAM = /usr/bin/sqlite3

.PHONY: all clean
all: $(APPS:=.manifest)

%.manifest: %.manifest.template
	gramine-manifest -Dlog_level=$(LOG_LEVEL) -Darch_libdir=$(ARCH_LIBDIR) \
		-Dentrypoint=$(realpath $($*_PROGRAM)) $(DEFINES) $< $@
	gramine-manifest-check $@

# A manifest holds the hashes of its trusted files.
nginx.manifest: nginx.conf site/index.html | run
python.manifest: report.py
redis.manifest: | run
sqlite.manifest: sqlite.args ledger.sql key
sqlite.manifest: DEFINES = -Dkey=$$(od -An -tx1 key | tr -d ' ')

run:
	mkdir -p $@

key:
	gramine-sgx-pf-crypt gen-key -w $@

sqlite.args:
	gramine-argv-serializer sqlite3 -batch -bail /db/ledger.db '.read /ledger.sql' >$@

clean:
	$(RM) -r $(APPS:=.manifest) sqlite.args key db run
