openapi: 3.1.0
info:
  title: Example Advisories
  version: 0.1.0
  description: Call sign_in first if you have no key.
servers:
  - url: https://api.example.com/v1
security:
  - key: []
paths:
  /sign-in:
    post:
      operationId: sign_in
      summary: Trades a one-time code for an API key.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties:
                code: { type: string, description: The code from the account page. }
  /advisories:
    get:
      operationId: search_advisories
      summary: Finds the advisories for a package.
      parameters:
        - { name: package, in: query, required: true, schema: { type: string } }
        - { name: page, in: query, schema: { type: integer, minimum: 1 } }
  /advisories/{id}:
    get:
      operationId: get_advisory
      summary: Gives one advisory.
      parameters:
        - { name: id, in: path, required: true, schema: { type: string }, example: CVE-2021-44228 }
  /watches/{package}:
    put:
      operationId: watch_package
      summary: Has new advisories for a package sent to you.
      parameters:
        - { name: package, in: path, required: true, schema: { type: string } }
components:
  securitySchemes:
    key:
      type: apiKey
      in: header
      name: Authorization
