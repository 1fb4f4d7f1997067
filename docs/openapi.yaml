openapi: 3.1.0
info:
  title: rocetap
  version: "1"
  description: |
    Times are integer nanoseconds, and instants count from 1970. Every key is always present, and is
    null where there is no value. Later releases may add keys. docs/api.md has examples and limits.
servers:
  - url: http://127.0.0.1:9791
  - url: https://127.0.0.1:9791
    description: With a certificate
# Reading needs a token only where the appliance has a read token.
security: [{}, { readToken: [] }, { token: [] }]

paths:
  /:
    get:
      security: []
      summary: The page, as described in docs/page.md
      responses:
        "200": { description: For a browser., content: { text/html: {} } }
        "403": { $ref: "#/components/responses/Refused" }
  /healthz:
    get:
      security: []
      summary: Whether all threads are running
      responses:
        "200": { description: They are., content: { text/plain: {} } }
        "403": { $ref: "#/components/responses/Refused" }
        "503": { description: One has died or is stuck; the text says which., content: { text/plain: {} } }
  /metrics:
    get:
      summary: Prometheus metrics, as listed in docs/metrics.md
      responses:
        "200": { description: Text format 0.0.4; gzip if the request accepts that., content: { text/plain: {} } }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/report:
    get:
      summary: The report that `rocetap analyze --json` prints, for a period
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - { name: baseline_since, in: query, description: The period to compare with., schema: { type: string } }
        - { name: baseline_until, in: query, schema: { type: string } }
      responses:
        "200":
          description: docs/report.md describes every key.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: true
                properties:
                  schema: { type: integer }
                  start_ns: { type: [integer, "null"] }
                  end_ns: { type: [integer, "null"] }
                  verdict: { type: string, enum: [clean, incomplete, faults] }
                  points: { type: array, items: { $ref: "#/components/schemas/Point" } }
                  hops: { type: array, items: { $ref: "#/components/schemas/Hop" } }
                  io_paths: { type: array, items: { type: object, additionalProperties: true } }
                  nccl_jobs: { type: array, items: { type: object, additionalProperties: true } }
                  nccl_jobs_omitted: { type: integer }
                  findings: { type: array, items: { $ref: "#/components/schemas/Finding" } }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/pairs:
    get:
      summary: Host pairs
      parameters:
        - name: sort
          in: query
          description: Worst or largest first.
          schema:
            type: string
            default: worst
            enum: [worst, watched, goodput, messages, naks, fnr, timeouts, retransmissions, fct, fet, ack_latency,
                   peak_goodput, ecn_marks, cnps, coverage]
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
        - $ref: "#/components/parameters/job"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/finding"
        - $ref: "#/components/parameters/src"
        - $ref: "#/components/parameters/dst"
        - $ref: "#/components/parameters/vni"
        - $ref: "#/components/parameters/only"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                allOf: [{ $ref: "#/components/schemas/Page" }]
                properties:
                  pairs:
                    type: array
                    items: { type: object, allOf: [{ $ref: "#/components/schemas/Pair" }], properties: { point: { type: string } } }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/flows:
    get:
      summary: The watched and faulty QPs, and a few healthy ones of each pair
      parameters:
        - name: sort
          in: query
          description: Worst or largest first.
          schema:
            type: string
            default: worst
            enum: [worst, watched, goodput, messages, naks, fnr, timeouts, retransmissions, fct, fet, ack_latency]
        - name: qpn
          in: query
          description: The destination QP of the requests; hexadecimal after `0x`.
          schema: { type: integer, minimum: 0, maximum: 16777215 }
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
        - $ref: "#/components/parameters/job"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/finding"
        - $ref: "#/components/parameters/src"
        - $ref: "#/components/parameters/dst"
        - $ref: "#/components/parameters/vni"
        - $ref: "#/components/parameters/only"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                allOf: [{ $ref: "#/components/schemas/Page" }]
                properties:
                  flows: { type: array, items: { $ref: "#/components/schemas/Flow" } }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/groups:
    get:
      summary: What the members of each server, rail, switch, rack and job sent
      parameters:
        - { name: by, in: query, description: All kinds by default., schema: { type: string, enum: [server, rail, switch, rack, job] } }
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
        - $ref: "#/components/parameters/job"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/finding"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: One page, by kind and then worst first. With host, job or search, only those members count.
          content:
            application/json:
              schema:
                type: object
                properties:
                  since_ns: { type: integer }
                  until_ns: { type: integer }
                  total: { type: integer }
                  offset: { type: integer }
                  groups:
                    type: array
                    items: { type: object, allOf: [{ $ref: "#/components/schemas/Group" }], properties: { point: { type: string } } }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/findings:
    get:
      summary: The faults found, worst first
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
        - $ref: "#/components/parameters/job"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/finding"
        - { name: kind, in: query, description: One of those in docs/findings.md., schema: { type: string } }
      responses:
        "200":
          description: The current findings or, with since or until, the recorded ones that overlap that period.
          content:
            application/json:
              schema:
                type: object
                properties:
                  findings: { type: array, items: { $ref: "#/components/schemas/Finding" } }
                  omitted: { type: integer }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/history:
    get:
      summary: Traffic over time, of a point, of some hosts or of a pair
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
        - $ref: "#/components/parameters/job"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/finding"
        - { name: src, in: query, description: "With dst, a pair's sender: an address, or a name that has only one.", schema: { type: string } }
        - { name: dst, in: query, schema: { type: string } }
        - { name: step, in: query, description: The least length of a step in seconds., schema: { type: integer } }
      responses:
        "200":
          description: Oldest first, with no step left out.
          content:
            application/json:
              schema:
                type: object
                properties:
                  points:
                    type: array
                    items:
                      type: object
                      properties:
                        point: { type: string }
                        of: { type: string, enum: [point, hosts, pair] }
                        step_ns: { type: integer }
                        steps: { $ref: "#/components/schemas/Steps" }
                        reverse_steps: { $ref: "#/components/schemas/Steps", description: "What the hosts received, or what came back." }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/bundle:
    get:
      summary: A period's report, with the headers and flows of its findings
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/until"
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
        - $ref: "#/components/parameters/job"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/finding"
        - { name: anonymize, in: query, description: Replaces names and addresses., schema: { type: boolean, default: false } }
      responses:
        "200": { description: docs/history.md lists its files., content: { application/zip: {} } }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/capture:
    post:
      summary: The next headers of a watched host
      security: [{ token: [] }]
      parameters:
        - { name: host, in: query, required: true, description: "A name, an address or a prefix.", schema: { type: string } }
        - { name: seconds, in: query, schema: { type: number, minimum: 0.1, maximum: 20, default: 5 } }
        - { name: packets, in: query, schema: { type: integer, maximum: 200000, default: 200000 } }
      responses:
        "200": { description: It ends at the first of the two limits., content: { application/x-pcapng: {} } }
        "400": { $ref: "#/components/responses/Refused" }
        "401": { $ref: "#/components/responses/Refused", description: No bearer token was sent. }
        "403": { $ref: "#/components/responses/Refused", description: "The token is wrong, or none is configured." }
        "409": { $ref: "#/components/responses/Refused", description: "The host is not watched or is silent, or another capture is under way." }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/mode:
    get:
      summary: The mode and watch list in force
      responses:
        "200": { $ref: "#/components/responses/Setting" }
        "401": { $ref: "#/components/responses/Refused" }
        "403": { $ref: "#/components/responses/Refused" }
    put:
      summary: Change the mode, the watch list or both
      security: [{ token: [] }]
      requestBody:
        required: true
        description: What is left out stays as it is.
        content:
          application/json:
            schema:
              type: object
              required: [mode]
              additionalProperties: false
              properties:
                mode: { $ref: "#/components/schemas/Mode" }
                other_traffic: { $ref: "#/components/schemas/OtherTraffic" }
                watch:
                  type: array
                  maxItems: 256
                  items:
                    oneOf:
                      - { type: string, description: "Short for `{\"host\": ...}`." }
                      - { $ref: "#/components/schemas/WatchEntry" }
            example:
              mode: maintenance
              watch: [10.1.0.0/24, gpu-007, { job: train-42 }, { host: 10.2.0.7, peer: 10.3.0.0/16, qpn: 417, dscp: 26, vni: 5 }]
              other_traffic: keep
      responses:
        "200": { $ref: "#/components/responses/Setting" }
        "400": { $ref: "#/components/responses/Refused", description: The change is invalid. }
        "401": { $ref: "#/components/responses/Refused", description: No bearer token was sent. }
        "403": { $ref: "#/components/responses/Refused", description: "The token is wrong, or none is configured." }
        "408": { $ref: "#/components/responses/Refused", description: The body came too slowly. }
        "409": { $ref: "#/components/responses/Refused", description: A NETCONF session holds the lock. }
        "413": { $ref: "#/components/responses/Refused", description: The body is too long. }
        "500": { $ref: "#/components/responses/Refused", description: The change could not be stored. }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/watch:
    post:
      summary: Add to the watch list, and turn maintenance mode on
      description: No entry is removed, and no watch is shortened.
      security: [{ token: [] }]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [watch]
              additionalProperties: false
              properties:
                watch:
                  type: array
                  minItems: 1
                  items:
                    oneOf:
                      - { type: string, description: "Short for `{\"host\": ...}`." }
                      - { $ref: "#/components/schemas/WatchEntry" }
                for_seconds: { type: [integer, "null"], minimum: 1, maximum: 31622400, description: "Without it, each entry's own `expires_ns` holds, if it has one." }
            example: { watch: [gpu-007, { job: train-42, name: ticket 4711 }], for_seconds: 3600 }
      responses:
        "200":
          description: The setting in force.
          content:
            application/json:
              schema:
                type: object
                properties:
                  mode: { $ref: "#/components/schemas/Mode" }
                  watch: { type: array, items: { $ref: "#/components/schemas/WatchEntry" } }
                  other_traffic: { $ref: "#/components/schemas/OtherTraffic" }
                  until_ns: { type: [integer, "null"], description: When the first of these entries stops being watched. Null if none does. }
        "400": { $ref: "#/components/responses/Refused", description: The order is invalid. }
        "401": { $ref: "#/components/responses/Refused", description: No bearer token was sent. }
        "403": { $ref: "#/components/responses/Refused", description: "The token is wrong, or none is configured." }
        "408": { $ref: "#/components/responses/Refused", description: The body came too slowly. }
        "409": { $ref: "#/components/responses/Refused", description: A NETCONF session holds the lock. }
        "413": { $ref: "#/components/responses/Refused", description: The body is too long. }
        "500": { $ref: "#/components/responses/Refused", description: The change could not be stored. }
        "503": { $ref: "#/components/responses/Busy" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: The one in token_file. }
    readToken: { type: http, scheme: bearer, description: The one in read_token_file. }

  parameters:
    since:
      name: since
      in: query
      description: An RFC 3339 time, seconds or nanoseconds since 1970, a time before now such as -15m, or `start`.
      schema: { type: string }
    until: { name: until, in: query, description: "As since, but for `start`.", schema: { type: string } }
    point: { name: point, in: query, description: All points by default., schema: { type: string } }
    host: { name: host, in: query, description: "An address, a prefix or any name as in docs/names.md, at either end.", schema: { type: string } }
    job: { name: job, in: query, description: The hosts that the job had at that time., schema: { type: string } }
    search: { name: search, in: query, description: "Part of an address or of any of its names, or a group such as rail:3.", schema: { type: string } }
    finding: { name: finding, in: query, description: "A finding's id, for its hosts and its period.", schema: { type: string } }
    src: { name: src, in: query, description: "An address, a prefix or a name.", schema: { type: string } }
    dst: { name: dst, in: query, description: "An address, a prefix or a name.", schema: { type: string } }
    vni: { name: vni, in: query, schema: { type: integer, minimum: 0, maximum: 16777215 } }
    only: { name: only, in: query, schema: { type: string, enum: [watched, faulty] } }
    offset: { name: offset, in: query, schema: { type: integer, minimum: 0, maximum: 100000, default: 0 } }
    limit: { name: limit, in: query, schema: { type: integer, minimum: 0, maximum: 4096, default: 100 } }

  responses:
    Refused:
      description: The cause and the remedy.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Busy:
      description: Too many requests are waiting.
      headers: { Retry-After: { schema: { type: integer } } }
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Setting:
      description: The setting in force.
      content:
        application/json:
          schema:
            type: object
            properties:
              mode: { $ref: "#/components/schemas/Mode" }
              watch: { type: array, items: { $ref: "#/components/schemas/WatchEntry" } }
              other_traffic: { $ref: "#/components/schemas/OtherTraffic" }

  schemas:
    Error:
      type: object
      properties: { error: { type: string } }
    Mode: { type: string, enum: [routine, maintenance] }
    OtherTraffic: { type: string, enum: [keep, ignore] }
    WatchEntry:
      type: object
      description: Matches a flow when every key that it has does. Keys that were not given are left out.
      minProperties: 1
      properties:
        host: { type: string, description: "An address, a prefix or a name, at either end." }
        job: { type: string, description: In the place of host. }
        peer: { type: string, description: An address or prefix at the other end. }
        qpn: { type: integer, minimum: 0, maximum: 16777215, description: The QP at either end. }
        dscp: { type: integer, minimum: 0, maximum: 63 }
        vni: { type: integer, minimum: 0, maximum: 16777215 }
        name: { type: string, maxLength: 255, description: "A label, and its key in NETCONF. It has no bearing on what is matched." }
        expires_ns: { type: integer, description: When the entry is removed. }
    Page:
      type: object
      properties:
        point: { type: [string, "null"], description: Null for several. }
        since_ns: { type: integer, description: The period that the rows cover. }
        until_ns: { type: integer }
        total: { type: integer, description: "How many rows match, on all pages." }
        offset: { type: integer }
        names:
          type: object
          description: By address, for those on this page that the names file covers.
          additionalProperties:
            type: object
            properties:
              label: { type: [string, "null"], description: "The host, with its NIC or address where it has several." }
              host: { type: [string, "null"] }
              nic: { type: [string, "null"] }
              rail: { type: [string, "null"] }
              switch: { type: [string, "null"] }
              port: { type: [string, "null"] }
              rack: { type: [string, "null"] }
              job: { type: [string, "null"] }
    Row:
      type: object
      allOf: [{ $ref: "#/components/schemas/EventCounts" }]
      properties:
        src: { type: string }
        dst: { type: string }
        vni: { type: [integer, "null"] }
        vlan: { type: [integer, "null"] }
        watched: { type: boolean }
        faulty: { type: boolean, description: "It had a NAK, a retry or a failed message in the last 15 minutes." }
        fnr: { type: [number, "null"] }
    Point:
      type: object
      additionalProperties: true
      allOf: [{ $ref: "#/components/schemas/JoinCounts" }]
      properties:
        name: { type: string }
        totals:
          type: object
          allOf:
            - { $ref: "#/components/schemas/FrameCounts" }
            - { $ref: "#/components/schemas/PacketCounts" }
            - { $ref: "#/components/schemas/EventCounts" }
            - { $ref: "#/components/schemas/ConnectionCounts" }
            - { $ref: "#/components/schemas/Measurements" }
          properties:
            connection_setup: { $ref: "#/components/schemas/Times" }
            fnr: { type: [number, "null"] }
            queueing_delay: { $ref: "#/components/schemas/Times" }
        pairs: { type: array, items: { $ref: "#/components/schemas/Pair" } }
        groups: { type: array, items: { $ref: "#/components/schemas/Group" } }
        congestion:
          type: array
          items:
            type: object
            allOf: [{ $ref: "#/components/schemas/DscpCounts" }]
            properties:
              dscp: { type: integer }
        losses: { $ref: "#/components/schemas/Losses" }
    Pair:
      type: object
      allOf:
        - { $ref: "#/components/schemas/Row" }
        - { $ref: "#/components/schemas/PacketCounts" }
        - { $ref: "#/components/schemas/Measurements" }
      properties:
        peak_goodput_bps: { type: integer }
        partial: { type: boolean, description: The history kept it for only part of the period. }
    Group:
      type: object
      description: Its counts are those of a host's `sent` in docs/report.md.
      properties:
        by: { type: string, enum: [server, rail, switch, rack, job] }
        name: { type: string }
        addresses: { type: integer, description: Its members that had traffic. }
        goodput_bytes: { type: integer }
        messages: { type: integer }
        naks: { type: integer }
        retries: { type: integer }
        failures: { type: integer }
        retransmitted_packets: { type: integer }
        ecn_marked_packets: { type: integer }
        cnps: { type: integer }
        ios: { type: integer }
        io_errors: { type: integer }
        fnr: { type: [number, "null"] }
        fct_mean_ns: { type: [integer, "null"] }
        fet_mean_bps: { type: [integer, "null"] }
        fct: { type: [object, "null"], additionalProperties: { type: [integer, "null"] }, description: As a pair's. Null where its pairs were not all kept. }
        fet: { type: [object, "null"], additionalProperties: { type: [integer, "null"] }, description: Likewise. }
    Measurements:
      type: object
      properties:
        coverage: { type: [number, "null"] }
        fct: { $ref: "#/components/schemas/Times" }
        ack_latency: { $ref: "#/components/schemas/Times" }
        fet:
          type: object
          properties:
            count: { type: integer }
            p1_bps: { type: [integer, "null"] }
            p50_bps: { type: [integer, "null"] }
            p99_bps: { type: [integer, "null"] }
    Flow:
      type: object
      allOf: [{ $ref: "#/components/schemas/Row" }]
      properties:
        point: { type: string }
        qpn: { type: integer }
        retransmitted_packets: { type: integer }
        udp_port: { type: [integer, "null"] }
        dscp: { type: [integer, "null"] }
        has_trace: { type: boolean, description: Its latest PSNs are kept for plotting. }
        since_ns: { type: integer, description: When it was first listed. Its counts start there. }
        last_ns: { type: integer }
        fct_count: { type: integer }
        fct_sum_ns: { type: integer }
        fct_max_ns: { type: [integer, "null"] }
        fet_bps: { type: [integer, "null"] }
        ack_latency_max_ns: { type: [integer, "null"] }
    Times:
      type: object
      properties:
        count: { type: integer }
        sum_ns: { type: integer }
        min_ns: { type: [integer, "null"] }
        p50_ns: { type: [integer, "null"] }
        p99_ns: { type: [integer, "null"] }
        max_ns: { type: [integer, "null"] }
    Hop:
      type: object
      allOf:
        - $ref: "#/components/schemas/HopCounts"
      properties:
        from: { type: string }
        to: { type: string }
        delay_growth: { $ref: "#/components/schemas/Times" }
    Finding:
      type: object
      additionalProperties: true
      properties:
        id: { type: string }
        kind: { type: string }
        severity: { type: string, enum: [info, warning, critical] }
        point: { type: string }
        src: { type: [string, "null"] }
        dst: { type: [string, "null"] }
        start_ns: { type: integer }
        end_ns: { type: integer }
        ongoing: { type: boolean }
        hosts: { type: array, items: { type: string } }
        qps:
          type: array
          items:
            type: object
            properties:
              src: { type: string }
              dst: { type: string }
              vni: { type: [integer, "null"] }
              vlan: { type: [integer, "null"] }
              qpn: { type: [integer, "null"] }
              udp_port: { type: [integer, "null"] }
              events: { type: integer }
        summary: { type: string }
        evidence: { type: object, additionalProperties: true }
        advice: { type: string }
        mac: { type: [string, "null"] }
        filter: { type: string, description: A Wireshark display filter for its frames. }
        parts:
          type: array
          description: The smallest parts of the fabric that explain it.
          items:
            type: object
            properties:
              kind: { type: string, enum: [nic, server, switch, rack, rail, job, subnet, mac] }
              name: { type: string }
              address: { type: [string, "null"] }
              affected_nics: { type: integer }
              nics: { type: integer }
        is_partly_on_hop: { type: boolean, description: Over a third of the losses lie elsewhere than on the hop. }
        job: { type: [string, "null"], description: The NCCL job that suffers. }
        is_in_host: { type: boolean, description: The cause is in the host and not in the network. }
        waiting_on:
          type: array
          description: As parts, where an NCCL job's chain of waiting leaves the view. They may be victims too.
          items: { type: object, additionalProperties: true }
        any_of_parts: { type: boolean, description: Any one of the parts would explain it. }
        hop: { type: [object, "null"], properties: { from: { type: string }, to: { type: string } } }
        other_hops:
          type: array
          description: Further hops on which the same pairs fare badly, the worst first.
          items: { type: object, properties: { from: { type: string }, to: { type: string } } }
        beyond: { type: [string, "null"], description: The outermost point that a fault with no hop lies beyond. }
        points: { type: array, items: { type: string }, description: Every point that saw it. }
        names:
          type: object
          description: By address, the cells of the names file at its time.
          additionalProperties: { type: object, additionalProperties: { type: string } }
    Steps:
      type: [array, "null"]
      items:
        type: object
        description: The other keys are in docs/history.md. They are null where the time was not measured, or not kept.
        additionalProperties: { type: [number, "null"] }
        properties:
          start_ns: { type: integer }
          end_ns: { type: integer }
          measured_share: { type: number }
    # generated: counters
    PacketCounts:
      type: object
      properties:
        roce_packets: { type: integer, x-unit: packets, description: "RoCE packets, not counting those that the mirror delivered a second time." }
        goodput_bytes: { type: integer, x-unit: bytes, description: "Payload bytes, not counting retransmissions." }
        retransmitted_packets: { type: integer, x-unit: packets, description: "Requests and read responses whose PSN was seen before." }
        late_packets: { type: integer, x-unit: packets, description: "Packets first seen after a higher PSN: reordered, or lost upstream of the tap and sent again." }
        capture_lost_packets: { type: integer, x-unit: packets, description: "Packets that reached their receiver but are missing from the capture." }
        unverified_packets: { type: integer, x-unit: packets, description: "PSNs that were skipped with no ACK to account for them, and packets of QPs that are seen in one direction only." }
        duplicate_packets: { type: integer, x-unit: packets, description: "Packets that the mirror delivered a second time." }
        ecn_marked_packets: { type: integer, x-unit: packets, description: "Packets with the ECN mark Congestion Experienced." }
        cnps: { type: integer, x-unit: packets, description: "Congestion notification packets, counted under the sender that they tell to slow down." }
        clear_to_sends: { type: integer, x-unit: messages, description: "NCCL's clear-to-send writes, which carry none of a job's data. Each is also a write." }
    EventCounts:
      type: object
      properties:
        messages: { type: object, properties: { send: { type: integer }, write: { type: integer }, read: { type: integer }, atomic: { type: integer }, flush: { type: integer } }, x-unit: messages, description: "Messages that completed." }
        message_bytes: { type: object, properties: { send: { type: integer }, write: { type: integer }, read: { type: integer }, atomic: { type: integer }, flush: { type: integer } }, x-unit: bytes, description: "Payload bytes of the messages that completed." }
        incomplete_messages: { type: integer, x-unit: messages, description: "Messages of which at least one packet was never seen." }
        failed_messages: { type: integer, x-unit: messages, description: "Messages that ended in a fatal NAK, or in retries that were never answered." }
        naks: { type: object, properties: { sequence: { type: integer }, rnr: { type: integer }, invalid_request: { type: integer }, remote_access: { type: integer }, remote_operation: { type: integer } }, x-unit: packets, description: "Negative acknowledgements, counted under the requester that received them." }
        timeouts: { type: integer, x-unit: events, description: "Retries after the requester's ACK timeout: a packet was lost and no NAK reported it." }
        implied_naks: { type: integer, x-unit: events, description: "Retries triggered by a gap in the read or atomic responses." }
        unexplained_retries: { type: integer, x-unit: events, description: "Retries of unknown cause: the capture may have missed the NAK that triggered them." }
    FrameCounts:
      type: object
      properties:
        frames: { type: integer, x-unit: frames, description: "Frames of any kind." }
        other_frames: { type: integer, x-unit: frames, description: "Valid frames that are neither RoCE nor pause frames." }
        unread_frames: { type: integer, x-unit: frames, description: "Other frames in a wrapping that rocetap does not read, which may hide RoCE. A warning names it." }
        infiniband_frames: { type: integer, x-unit: frames, description: "Frames of native InfiniBand, which only capture files hold. Its transport counts as RoCE does." }
        management_packets: { type: integer, x-unit: packets, description: "Other frames that manage an InfiniBand subnet: all to QP 0, and all to QP 1 but the connection manager's." }
        ipoib_datagram_packets: { type: integer, x-unit: packets, description: "IP and ARP packets that IPoIB sent in datagram mode. Each is also a send." }
        ipoib_connected_packets: { type: integer, x-unit: packets, description: "IP packets that IPoIB sent in connected mode. Each is also a send." }
        pause_frames: { type: integer, x-unit: frames, description: "PFC and link pause frames. Few mirrors forward them, so 0 does not prove that none were sent." }
        malformed_packets: { type: integer, x-unit: packets, description: "Packets that could not be parsed, including corrupt, truncated and too deeply nested ones." }
        corrupt_frames: { type: integer, x-unit: frames, description: "Frames that the capture flags with a bad CRC or another error of the link." }
        truncated_packets: { type: integer, x-unit: packets, description: "Packets that the capture cut off inside a header that rocetap needs." }
        too_deep_packets: { type: integer, x-unit: packets, description: "Packets with more nested tunnels, VLAN tags or extension headers than rocetap follows." }
        mistimed_packets: { type: integer, x-unit: packets, description: "RoCE packets whose stamp from the switch was far out. They count, but give no time." }
        clock_steps: { type: integer, x-unit: events, description: "Steps of a switch's clock, or of the host's on a kernel interface. No time is measured across one." }
        untracked_packets: { type: integer, x-unit: packets, description: "RoCE packets that were not measured because the flow table or the host pair table was full." }
        ignored_packets: { type: integer, x-unit: packets, description: "RoCE packets skipped because they are outside the watch list and `other_traffic` is `ignore`." }
        vendor_packets: { type: integer, x-unit: packets, description: "RoCE packets with a vendor-specific opcode, such as NVIDIA's DC." }
        reserved_packets: { type: integer, x-unit: packets, description: "RoCE packets with a reserved opcode or AETH syndrome." }
        unpaired_replies: { type: integer, x-unit: packets, description: "ACKs, NAKs and responses that could not be matched to the flow that they answer." }
        one_way_requests: { type: integer, x-unit: packets, description: "Request packets of QPs whose replies do not cross the tap." }
        one_way_replies: { type: integer, x-unit: packets, description: "Replies to QPs whose requests do not cross the tap." }
        skipped_psns: { type: integer, x-unit: packets, description: "PSNs that were never seen, and that no captured reply acknowledged." }
        stray_packets: { type: integer, x-unit: packets, description: "Packets that were set aside as damaged, because later packets contradicted their PSN or their fatal NAK." }
        evicted_flows: { type: integer, x-unit: events, description: "Idle connections and unpaired flows that were removed from the flow table." }
        overflowed_messages: { type: integer, x-unit: messages, description: "Messages whose ACK was not awaited because there was no room to keep them." }
        overflowed_gaps: { type: integer, x-unit: events, description: "Gaps in a PSN sequence that were forgotten because there was no room to keep them." }
        unclassified_retransmissions: { type: integer, x-unit: packets, description: "Retransmitted requests whose trigger is unknown because too many flows were retransmitting at once." }
        truncated_commands: { type: integer, x-unit: I/Os, description: "Sends that look like storage commands but that the capture cut too short to read." }
        partly_read_capsules: { type: integer, x-unit: I/Os, description: "Storage commands and completions that are measured, though the capture cut off their operation, size, memory or status." }
        unread_commands: { type: integer, x-unit: I/Os, description: "Sends on a storage queue that rocetap cannot read as commands." }
        unread_storage_connections: { type: integer, x-unit: events, description: "Connections to the usual port of a storage protocol that rocetap does not read." }
        dropped_commands: { type: integer, x-unit: I/Os, description: "Storage commands that were not measured because there was no room to keep them." }
        unfinished_commands: { type: integer, x-unit: I/Os, description: "Storage commands that were not measured because the capture ended or may have missed their completion." }
        orphan_completions: { type: integer, x-unit: I/Os, description: "Storage completions whose command was not seen." }
        unfollowed_clear_to_sends: { type: integer, x-unit: messages, description: "Writes that may be NCCL's clear-to-sends, and whose connection found no room. No rank is blamed while there are any." }
    DscpCounts:
      type: object
      properties:
        ecn_marked_packets: { type: integer, x-unit: packets, description: "ECN-marked packets, by their DSCP." }
        cnps: { type: integer, x-unit: packets, description: "Congestion notification packets, by the DSCP of the traffic that they slow down." }
    ConnectionCounts:
      type: object
      properties:
        connections_made: { type: integer, x-unit: events, description: "Connections that the CM set up." }
        connections_refused: { type: integer, x-unit: events, description: "Connections that the CM rejected." }
        connections_unanswered: { type: integer, x-unit: events, description: "Connections whose request was sent again and again, or given up, with no answer." }
        connections_ended: { type: integer, x-unit: events, description: "Connections that the CM ended." }
    JoinCounts:
      type: object
      properties:
        unmatched_ios: { type: integer, x-unit: I/Os, description: "Completed reads and writes that this point saw and the point on the other side did not." }
    HopCounts:
      type: object
      properties:
        packets: { type: integer, x-unit: packets, description: "RoCE packets that entered the hop, ACKs and retransmissions included." }
        lost_packets: { type: integer, x-unit: packets, description: "Packets that entered the hop and never came out." }
        ecn_marks_added: { type: integer, x-unit: packets, description: "Packets that came out of the hop with an ECN mark that they did not have before." }
        mirror_missed_packets: { type: integer, x-unit: packets, description: "Packets that the mirror at the hop's end missed. They were acknowledged or seen further on, so not lost." }
        unverified_packets: { type: integer, x-unit: packets, description: "Packets that were not seen to come out, with nothing to say whether they were lost or missed by the mirror." }
        unordered_packets: { type: integer, x-unit: packets, description: "Packets for which the order of the points is a guess." }
    Losses:
      type: object
      properties:
        dropped_samples: { type: integer, x-unit: events, description: "Measurements dropped because the statistics thread fell behind. The point's totals still count them." }
        evicted_pairs: { type: integer, x-unit: events, description: "Host pairs removed from the statistics because their memory limit was reached." }
        expired_pairs: { type: integer, x-unit: events, description: "Host pairs removed from the statistics because they were idle." }
        unlisted_hosts: { type: integer, x-unit: events, description: "Times that a host got no per-host counters because the host table was full." }
        unlisted_qp_events: { type: integer, x-unit: events, description: "Messages, NAKs and retries of watched or faulty QPs that the full QP table had no row for." }
        unlisted_ios: { type: integer, x-unit: I/Os, description: "I/Os left out of the storage statistics because their table was full." }
        untimed_pauses: { type: integer, x-unit: frames, description: "Pause frames left out of the paused time because too many pauses were running at once." }
        unattributed_samples: { type: integer, x-unit: events, description: "Measurements that no finding can attribute to a host, because a table of the findings was full." }
        uncompared_packets: { type: integer, x-unit: packets, description: "Packets left out of the hops, because their digests found no room." }
    # end of generated text
