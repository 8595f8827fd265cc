# Adds tokenmend to a Deployment that runs an engine. Written by `python -m deploy.generate`: edit a copy.
#
#   1. Set the image. None is published: build the Dockerfile.
#   2. Replace 30000, in both places, with the engine's port, which must not be 8000 or 9090.
#   3. Replace `name: engine` with the name of your engine's container.
#   4. kubectl patch deployment NAME --patch-file FILE
#   5. Once it has rolled out, set the Service's targetPort to 8000.
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 340
      initContainers:
      - name: tokenmend
        image: registry.example.com/tokenmend:0.2.0
        imagePullPolicy: IfNotPresent
        restartPolicy: Always
        args:
        - serve
        env:
        - name: TOKENMEND_DRAIN_TIMEOUT_SECS
          value: '300'
        - name: TOKENMEND_LISTEN
          value: 0.0.0.0:8000
        - name: TOKENMEND_METRICS_LISTEN
          value: 0.0.0.0:9090
        - name: TOKENMEND_UPSTREAM
          value: http://127.0.0.1:30000
        ports:
        - name: tokenmend
          containerPort: 8000
        - name: tokenmend-stats
          containerPort: 9090
        livenessProbe:
          httpGet:
            path: /livez
            port: 8000
            scheme: HTTP
          failureThreshold: 6
          periodSeconds: 10
          terminationGracePeriodSeconds: 5
          timeoutSeconds: 10
        readinessProbe:
          httpGet:
            path: /readyz
            port: 8000
            scheme: HTTP
          failureThreshold: 3
          periodSeconds: 5
          timeoutSeconds: 5
        startupProbe:
          httpGet:
            path: /livez
            port: 8000
            scheme: HTTP
          failureThreshold: 120
          periodSeconds: 1
          terminationGracePeriodSeconds: 5
          timeoutSeconds: 2
        lifecycle:
          preStop:
            exec:
              command:
              - sh
              - -c
              - sleep 10; if grep -q bin/tokenmend /proc/1/cmdline; then kill 1; fi
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 500m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: tokenmend-tmp
          mountPath: /tmp
      volumes:
      - name: tokenmend-tmp
        emptyDir: {}
      containers:
      - name: engine
        lifecycle:
          preStop:
            exec:
              command:
              - bash
              - -c
              - while ((SECONDS < 312)) && (true <>/dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 1; done; if [[ /proc/1/ns/mnt -ef /proc/self/ns/mnt ]] && ! (true <>/dev/tcp/127.0.0.1/30000) 2>/dev/null; then kill -INT 1; fi
