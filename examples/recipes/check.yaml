  - name: refunds_an_order_once
    trajectory: {limit: [{tool: refund, at_most: 1, per: [order_id]}]}
