openapi: 3.1.0
info:
  title: rocetap
  version: "1"
  description: |
    Times are integer nanoseconds, and instants count from 1970. Every key is always present, and is
    null where there is no value. Later releases may add keys. docs/api.md has examples and limits.
servers:
  - url: http://127.0.0.1:9791

paths:
  /:
    get:
      summary: The page, as described in docs/page.md
      responses:
        "200": { description: For a browser., content: { text/html: {} } }
  /healthz:
    get:
      summary: Whether the workers and the statistics thread are running
      responses:
        "200": { description: They are., content: { text/plain: {} } }
        "503": { description: One has stopped; the text says which., content: { text/plain: {} } }
  /metrics:
    get:
      summary: Prometheus metrics, as listed in docs/metrics.md
      responses:
        "200": { description: Text format 0.0.4., content: { text/plain: {} } }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/report:
    get:
      summary: The report that `rocetap analyze --json` prints, for all traffic so far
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
                  points: { type: array, items: { type: object, additionalProperties: true } }
                  io_paths: { type: array, items: { type: object, additionalProperties: true } }
                  findings: { type: array, items: { $ref: "#/components/schemas/Finding" } }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/pairs:
    get:
      summary: The host pairs of one point
      parameters:
        - name: sort
          in: query
          description: Worst or largest first.
          schema:
            type: string
            default: worst
            enum: [worst, watched, goodput, messages, naks, fnr, timeouts, retransmissions, fct, fet, ack_latency,
                   peak_goodput, ecn_marks, cnps, coverage]
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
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
                  pairs: { type: array, items: { $ref: "#/components/schemas/Pair" } }
        "400": { $ref: "#/components/responses/Refused" }
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/flows:
    get:
      summary: The watched and faulty QPs of one point, and a few healthy ones of each pair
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
          description: The destination QP of the requests; `0x` marks hexadecimal.
          schema: { type: integer, minimum: 0, maximum: 16777215 }
        - $ref: "#/components/parameters/point"
        - $ref: "#/components/parameters/host"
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
        "404": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/findings:
    get:
      summary: The faults that have been named, worst first
      parameters:
        - name: since
          in: query
          description: Nanoseconds or seconds since 1970, or an RFC 3339 time.
          schema: { type: string }
        - name: until
          in: query
          description: As since.
          schema: { type: string }
      responses:
        "200":
          description: The findings of the report or, given a time, those of the journal that overlap the period.
          content:
            application/json:
              schema:
                type: object
                properties:
                  findings: { type: array, items: { $ref: "#/components/schemas/Finding" } }
                  omitted: { type: integer }
        "400": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Busy" }
  /api/v1/mode:
    get:
      summary: The mode and watch list in force
      responses:
        "200": { $ref: "#/components/responses/Setting" }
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
              watch: [10.1.0.0/24, { host: 10.2.0.7, peer: 10.3.0.0/16, qpn: 417, dscp: 26, vni: 5 }]
              other_traffic: keep
      responses:
        "200": { $ref: "#/components/responses/Setting" }
        "400": { $ref: "#/components/responses/Refused", description: The change is invalid. }
        "401": { $ref: "#/components/responses/Refused", description: No bearer token was sent. }
        "403": { $ref: "#/components/responses/Refused", description: "The token is wrong, or none is configured." }
        "408": { $ref: "#/components/responses/Refused", description: The body came too slowly. }
        "413": { $ref: "#/components/responses/Refused", description: The body is too long. }
        "500": { $ref: "#/components/responses/Refused", description: The change could not be stored. }
        "503": { $ref: "#/components/responses/Busy" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer }

  parameters:
    point: { name: point, in: query, description: The first point by default., schema: { type: string } }
    host: { name: host, in: query, description: An address or prefix at either end., schema: { type: string } }
    src: { name: src, in: query, description: An address or prefix., schema: { type: string } }
    dst: { name: dst, in: query, description: An address or prefix., schema: { type: string } }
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
        host: { type: string, description: An address or prefix at either end. }
        peer: { type: string, description: An address or prefix at the other end. }
        qpn: { type: integer, minimum: 0, maximum: 16777215, description: The QP at either end. }
        dscp: { type: integer, minimum: 0, maximum: 63 }
        vni: { type: integer, minimum: 0, maximum: 16777215 }
    Page:
      type: object
      properties:
        point: { type: string }
        total: { type: integer, description: "How many rows match, on all pages." }
        offset: { type: integer }
        names:
          type: object
          description: By address, for those on this page that the names file covers.
          additionalProperties:
            type: object
            properties:
              host: { type: [string, "null"] }
              rack: { type: [string, "null"] }
              job: { type: [string, "null"] }
    Row:
      type: object
      properties:
        src: { type: string }
        dst: { type: string }
        vni: { type: [integer, "null"] }
        watched: { type: boolean }
        faulty: { type: boolean, description: "It has lately had a NAK, a retry or a failed message." }
        messages: { type: object, description: By op., additionalProperties: { type: integer } }
        message_bytes: { type: object, description: By op., additionalProperties: { type: integer } }
        incomplete_messages: { type: integer }
        failed_messages: { type: integer }
        naks: { type: object, description: By kind., additionalProperties: { type: integer } }
        fnr: { type: [number, "null"] }
        retransmitted_packets: { type: integer }
        timeouts: { type: integer }
        implied_naks: { type: integer }
        unexplained_retries: { type: integer }
    Pair:
      type: object
      allOf: [{ $ref: "#/components/schemas/Row" }]
      properties:
        roce_packets: { type: integer }
        goodput_bytes: { type: integer }
        peak_goodput_bps: { type: integer }
        late_packets: { type: integer }
        capture_lost_packets: { type: integer }
        coverage: { type: [number, "null"] }
        duplicate_packets: { type: integer }
        ecn_marked_packets: { type: integer }
        cnps: { type: integer }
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
        qpn: { type: integer }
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
              qpn: { type: [integer, "null"] }
              udp_port: { type: [integer, "null"] }
              events: { type: integer }
        summary: { type: string }
        evidence: { type: object, additionalProperties: true }
        advice: { type: string }
