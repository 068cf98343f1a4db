"""The text models that the trainer can load. `python -m train.language.model_survey` writes this."""

# Each entry has model types, what they load as, the names of their linear layers, and of the modules around those.
# `*` stands for any name.
# An `encoder` is a decoder too, if its config says `is_decoder`.
ENTRIES = """
afmoe | decoder | down_proj experts gate gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn expert_bias experts input_layernorm k_norm layers mlp model norm original_inv_freq post_attention_layernorm
    post_mlp_layernorm pre_mlp_layernorm q_norm router self_attn shared_experts weight;
albert | classifier | classifier decoder dense embedding_hidden_mapping_in ffn ffn_output key pooler query value |
    activation albert albert_layer_groups albert_layers attention bias embeddings encoder pooler pooler_activation
    position_ids predictions sop_classifier token_type_ids;
apertus | decoder | down_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn attention_layernorm
    feedforward_layernorm k_norm layers mlp model norm original_inv_freq q_norm self_attn weight;
apertus1p5_text | decoder | down_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn attention_layernorm
    audio_tokenizer feedforward_layernorm k_norm language_model layers mlp model norm original_inv_freq q_norm self_attn
    vision_tokenizer weight;
arcee | classifier decoder | down_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn input_layernorm layers
    mlp model norm original_inv_freq post_attention_layernorm self_attn weight;
aria_text | decoder | down_proj experts gate_proj gate_up_proj k_proj linear lm_head o_proj q_proj up_proj v_proj w1 w2
    w3 | act_fn experts input_layernorm language_model layers mlp model multi_modal_projector multihead_attn norm
    original_inv_freq post_attention_layernorm router self_attn shared_experts vision_tower weight;
axk1 | classifier decoder | down_proj experts gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj lm_head o_proj
    q_a_proj q_b_proj score up_proj w1 w2 w3 | act_fn e_score_correction_bias experts gate input_layernorm
    kv_a_layernorm layers mlp model norm original_inv_freq post_attention_layernorm post_mlp_layernorm q_a_layernorm
    self_attn shared_experts weight;
axk2 | classifier decoder | down_proj experts fc1 fc2 gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj lm_head o_proj
    q_a_proj q_gate_proj score up_proj w1 w2 w3 weights_proj wk wq_b | act_fn activation_fn e_score_correction_bias
    experts gate indexer input_layernorm kv_a_layernorm layers mlp model norm original_inv_freq post_attention_layernorm
    q_a_layernorm self_attn shared_experts weight;
bailing_hybrid | decoder | b_proj down_proj experts f_proj g_proj gate_proj gate_up_proj k_proj kv_a_proj_with_mqa
    kv_b_proj lm_head o_proj q_a_proj q_b_proj q_proj up_proj v_proj w1 w2 w3 | A_log act_fn dt_bias
    e_score_correction_bias experts forget_gate gate input_layernorm kv_a_layernorm layers mlp model norm o_norm
    original_inv_freq post_attention_layernorm q_a_layernorm self_attn shared_experts weight;
bamba falcon_h1 | decoder | down_proj gate_proj in_proj k_proj lm_head o_proj out_proj q_proj up_proj v_proj | A_log D
    act_fn dt_bias feed_forward final_layernorm input_layernorm layers mamba model norm original_inv_freq
    pre_ff_layernorm self_attn weight;
bart mbart | classifier encoder | dense fc1 fc2 k_proj lm_head out_proj q_proj v_proj | activation_fn
    classification_head decoder embed_positions embed_tokens encoder encoder_attn final_logits_bias layers model
    self_attn shared;
beam | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 | act_fn
    e_score_correction_bias experts gate gate_bias input_layernorm k_norm layers mlp model norm post_attention_layernorm
    post_feedforward_layernorm pre_feedforward_layernorm q_norm self_attn weight;
bert | classifier encoder | classifier decoder dense key query seq_relationship value | activation attention bert bias
    cls crossattention embeddings encoder intermediate intermediate_act_fn layer output pooler position_ids predictions
    self token_type_ids transform transform_act_fn;
bert-generation | decoder | decoder dense key query value | attention bert bias crossattention embeddings encoder
    intermediate intermediate_act_fn layer lm_head output position_ids self;
big_bird | classifier encoder | decoder dense key out_proj pooler query seq_relationship value | activation attention
    bert bias classifier cls crossattention embeddings encoder intermediate intermediate_act_fn layer output pooler
    position_ids predictions self token_type_ids transform transform_act_fn;
bigbird_pegasus | classifier decoder | dense fc1 fc2 k_proj key lm_head out_proj output q_proj query v_proj value |
    activation_fn classification_head decoder embed_positions embed_tokens encoder encoder_attn final_logits_bias layers
    model self self_attn shared;
biogpt | classifier decoder | fc1 fc2 k_proj out_proj output_projection q_proj score v_proj | activation_fn biogpt
    embed_positions embed_tokens layers output_projection self_attn;
bitnet | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn attn_sub_norm ffn_sub_norm
    input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm self_attn weight;
blenderbot | decoder | fc1 fc2 k_proj lm_head out_proj q_proj v_proj | activation_fn decoder embed_positions
    embed_tokens encoder encoder_attn final_logits_bias layers model self_attn shared;
blenderbot-small pegasus | decoder | fc1 fc2 k_proj lm_head out_proj q_proj v_proj | activation_fn decoder
    embed_positions encoder encoder_attn final_logits_bias layers model self_attn;
bloom | classifier decoder | dense dense_4h_to_h dense_h_to_4h lm_head query_key_value score | gelu_impl h lm_head mlp
    self_attention transformer word_embeddings;
blt | decoder | down_proj gate_proj k_proj lm_head o_proj patch_embedding_projection q_proj token_embedding_projection
    up_proj v_proj | act_fn cross_attn_layers global_transformer input_layernorm k_norm layers local_decoder
    local_encoder mlp model norm original_inv_freq patcher post_attention_layernorm q_norm self_attn
    token_embedding_projection weight;
camembert roberta xlm-roberta xlm-roberta-xl | classifier encoder | decoder dense key out_proj query value | activation
    attention bias classifier crossattention embeddings encoder intermediate intermediate_act_fn layer lm_head output
    pooler position_ids roberta self token_type_ids;
canine | classifier | classifier decoder dense key query value | activation attention bias canine char_embeddings
    chars_to_molecules encoder final_char_encoder initial_char_encoder intermediate intermediate_act_fn layer output
    pooler position_ids predictions projection self transform transform_act_fn;
codegen | decoder | fc_in fc_out lm_head out_proj qkv_proj | act attn embed_positions h mlp transformer wte;
cohere | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn input_layernorm k_norm
    layers mlp model norm original_inv_freq q_norm self_attn weight;
cohere2 | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn input_layernorm layers mlp
    model norm original_inv_freq self_attn weight;
cohere2_moe | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn experts gate input_layernorm layers mlp model norm original_inv_freq self_attn shared_experts weight;
cohere_compass_text | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj |
    act_fn input_layernorm language_model layers mlp model norm self_attn visual weight;
convbert | classifier | conv_kernel_layer conv_out_layer dense embeddings_project generator_lm_head key out_proj query
    summary value | activation attention bias classifier convbert crossattention dense embeddings encoder first_dropout
    generator_lm_head generator_predictions intermediate intermediate_act_fn key_conv_attn_layer last_dropout layer
    output position_ids self summary token_type_ids transform_act_fn unfold weight;
cpmant | decoder | attention_out dense lm_head project_k project_q project_v w_0 w_1 w_out | act cpmant dropout encoder
    ffn input_embedding intermediate_act_fn layernorm_before_attention layernorm_before_ffn layers output_layernorm
    position_bias relative_attention_bias self_att self_attention softmax w_in weight;
ctrl | classifier decoder | Wk Wq Wv classifier dense lm_head | ffn h multi_head_attention pos_encoding transformer w;
cwm ernie4_5 granite | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn
    input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm self_attn weight;
data2vec-text | classifier encoder | decoder dense kernel key out_proj query value | activation attention bias
    classifier crossattention data2vec_text embeddings encoder intermediate intermediate_act_fn layer lm_head loss
    output pooler position_ids self token_type_ids weight;
dbrx | decoder | Wqkv layer lm_head out_proj | activation_fn attn blocks experts ffn mlp norm_attn_norm
    original_inv_freq router transformer v1 w1 w2;
deberta | classifier | classifier decoder dense embed_proj head_logits_proj head_weights_proj in_proj pos_proj
    pos_q_proj | LayerNorm attention bias cls deberta embed_proj embeddings encoder head_logits_proj head_weights_proj
    intermediate intermediate_act_fn layer lm_head lm_predictions output pooler position_embeddings position_ids
    predictions q_bias self token_type_embeddings transform transform_act_fn v_bias weight;
deberta-v2 | classifier | classifier decoder dense embed_proj key_proj pos_key_proj pos_query_proj query_proj value_proj
    | attention bias cls conv deberta embed_proj embeddings encoder intermediate intermediate_act_fn layer lm_head
    lm_predictions output pooler position_embeddings position_ids predictions self token_type_embeddings transform
    transform_act_fn;
deepseek_v2 mistral4 | classifier decoder | down_proj experts gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj
    lm_head o_proj q_a_proj q_b_proj q_proj score up_proj w1 w2 w3 | act_fn experts gate input_layernorm kv_a_layernorm
    layers mlp model norm original_inv_freq post_attention_layernorm q_a_layernorm self_attn shared_experts weight;
deepseek_v3 | classifier decoder | down_proj experts gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj lm_head o_proj
    q_a_proj q_b_proj q_proj score up_proj w1 w2 w3 | act_fn e_score_correction_bias experts gate input_layernorm
    kv_a_layernorm layers mlp model norm original_inv_freq post_attention_layernorm q_a_layernorm self_attn
    shared_experts weight;
deepseek_v32 glm_moe_dsa | decoder | down_proj experts gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj lm_head
    o_proj q_a_proj q_b_proj up_proj w1 w2 w3 weights_proj wk wq_b | act_fn e_score_correction_bias experts gate indexer
    input_layernorm kv_a_layernorm layers mlp model norm original_inv_freq post_attention_layernorm q_a_layernorm
    self_attn shared_experts weight;
deepseek_v4 | decoder | down_proj experts gate_proj gate_up_proj kv_proj lm_head o_a_proj o_b_proj q_a_proj q_b_proj
    up_proj w1 w2 w3 weights_proj | act_fn attn_hc base compressor e_score_correction_bias experts ffn_hc fn gate
    hc_base hc_fn hc_head hc_scale indexer input_layernorm input_norm kv_norm layers mlp model norm position_bias
    post_attention_layernorm q_a_norm q_b_norm scale score_fn scorer self_attn shared_experts sinks tid2eid weight;
diffllama | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn
    groupnorm input_layernorm lambda_k1 lambda_k2 lambda_q1 lambda_q2 layers mlp model norm original_inv_freq
    post_attention_layernorm self_attn weight;
distilbert | classifier | classifier k_lin lin1 lin2 out_lin pre_classifier q_lin v_lin vocab_projector vocab_transform
    | activation attention distilbert embeddings ffn layer mlm_loss_fct position_ids transformer vocab_projector;
doge | classifier decoder | down_proj dt_proj gate_proj k_proj lm_head o_proj q_proj router_gate score up_proj v_proj |
    A act_fn input_layernorm input_residual k_norm layers mlp model norm original_inv_freq post_attention_layernorm
    post_attention_residual q_norm self_attn weight;
dory | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn attn_sub_norm ffn_sub_norm
    input_layernorm k_norm lambda_1 lambda_2 layers logit_scale mlp model norm post_attention_layernorm
    post_feedforward_layernorm pre_feedforward_layernorm q_norm s_gate self_attn sqk suv_gate suv_up;
dots1 exaone_moe glm4_moe hy_v3 | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj
    up_proj v_proj w1 w2 w3 | act_fn e_score_correction_bias experts gate input_layernorm k_norm layers mlp model norm
    original_inv_freq post_attention_layernorm q_norm self_attn shared_experts weight;
dots3_note dots3_note_text | decoder | down_proj experts g_proj gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj
    lm_head o_proj q_a_proj q_b_proj q_proj up_proj w1 w2 w3 weights_proj wk wq_b | act_fn audio_tower
    e_score_correction_bias experts gate indexer input_layernorm k_rope_only_layernorm kv_a_layernorm language_model
    layers mlp model norm post_attention_layernorm q_a_layernorm self_attn shared_experts vision_tower weight;
electra | classifier encoder | dense dense_prediction embeddings_project generator_lm_head key out_proj query summary
    value | activation attention classifier crossattention discriminator_predictions electra embeddings encoder
    first_dropout generator_lm_head generator_predictions intermediate intermediate_act_fn last_dropout layer output
    position_ids self summary token_type_ids;
emu3 | decoder | down_proj gate_proj k_proj lm_head o_proj out_proj q_proj up_proj v_proj | act_fn attn_1 attn_norm
    block_1 block_2 conv conv1 conv2 decoder down down_block encoder input_layernorm layers middle_block mlp model norm
    norm1 norm2 norm_layer norm_out original_inv_freq post_attention_layernorm post_quant_conv quant_conv quantize
    self_attn text_model time_conv time_res_stack up up_block vocabulary_mapping vqmodel weight;
ergo | decoder | down_proj experts linear lm_head o_proj qkv_proj up_proj w2 | act_fn attention_residual_gate
    e_score_correction_bias experts feedforward_residual_gate gate input_layernorm k_norm layers mlp model norm
    post_attention_layernorm post_expert_norm post_feedforward_layernorm pre_feedforward_layernorm q_norm qk_scale
    self_attn shared_experts weight;
ernie | classifier encoder | classifier decoder dense key query seq_relationship value | activation attention bias cls
    crossattention embeddings encoder ernie intermediate intermediate_act_fn layer output pooler position_ids
    predictions self token_type_ids transform transform_act_fn;
ernie4_5_moe | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn e_score_correction_bias experts gate input_layernorm layers mlp model moe_statics norm original_inv_freq
    post_attention_layernorm self_attn shared_experts weight;
esm | classifier | decoder dense distogram_head esm_s_mlp g_proj key lddt_head linear linear_1 linear_2 linear_3
    linear_a_g linear_a_p linear_b linear_b_g linear_b_p linear_g linear_in linear_initial linear_k linear_kv
    linear_kv_points linear_o linear_out linear_q linear_q_points linear_v linear_z lm_head mlp o_proj out_proj proj
    ptm_head query regression trunk2sm_s trunk2sm_z value | activation af2_to_esm angle_resnet atom_mask attention
    bb_update bias blocks classifier col_drop contact_head crossattention default_frames embeddings encoder esm
    esm_s_combine group_idx head_weights intermediate ipa layer layer_norm layers linear_g lit_positions lm_head mha
    mlp_pair mlp_seq output pair_to_sequence pairwise_positional_embedding pooler position_ids relu rotary_emb row_drop
    self seq_attention sequence_to_pair sigmoid softmax softplus structure_module transition tri_att_end tri_att_start
    tri_mul_in tri_mul_out trunk weight;
esmc | classifier | decoder dense down_proj gate_proj k_proj o_proj out_proj q_proj up_proj v_proj | act_fn classifier
    esmc input_layernorm k_norm layers lm_head mlp norm original_inv_freq post_attention_layernorm q_norm self_attn;
eurobert | classifier | classifier dense down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn
    activation input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm self_attn weight;
exaone internlm3 iquestcoder param2moe sarvam_mla sarvam_moe | decoder |  | ;
exaone4 olmo2 | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn
    k_norm layers mlp model norm original_inv_freq post_attention_layernorm post_feedforward_layernorm q_norm self_attn
    weight;
falcon | classifier decoder | dense dense_4h_to_h dense_h_to_4h lm_head query_key_value score | act h lm_head mlp
    original_inv_freq self_attention transformer word_embeddings;
falcon_mamba | decoder | dt_proj in_proj lm_head out_proj x_proj | A_log D b_layernorm backbone c_layernorm dt_layernorm
    embeddings layers mixer norm norm_f weight;
flaubert | classifier | dense dense_0 dense_1 k_lin lin1 lin2 out_lin proj q_lin summary v_lin | act activation
    answer_class attentions embeddings end_logits ffns first_dropout last_dropout layer_norm1 layer_norm2 position_ids
    pred_layer proj sequence_summary start_logits summary transformer;
flex_olmo | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn experts gate k_norm layers mlp model norm original_inv_freq post_attention_layernorm
    post_feedforward_layernorm q_norm self_attn weight;
flint | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 | act_fn
    experts gate input_layernorm k_norm layers mlp model norm original_inv_freq post_attention_layernorm q_norm
    self_attn shared_expert sinks weight;
fnet | classifier | classifier decoder dense projection seq_relationship | activation bias cls dft_mat_hidden
    dft_mat_seq embeddings encoder fnet fourier fourier_transform intermediate intermediate_act_fn layer output pooler
    position_ids predictions self token_type_ids transform transform_act_fn;
funnel | classifier | dense dense_prediction k_head linear_1 linear_2 linear_hidden linear_out lm_head post_proj q_head
    v_head | activation_function attention attention_structure blocks classifier decoder discriminator_predictions
    embeddings encoder ffn funnel layers lm_head r_kernel r_r_bias r_s_bias r_w_bias seg_embed;
fuyu | decoder | lm_head vision_embed_tokens | language_model model;
gemma | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn embed_scale
    embed_tokens input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm self_attn weight;
gemma2 | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn embed_scale
    embed_tokens input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm
    post_feedforward_layernorm pre_feedforward_layernorm self_attn weight;
gemma3 gemma3_text | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn
    embed_scale embed_tokens input_layernorm k_norm language_model layers mlp model multi_modal_projector norm
    post_attention_layernorm post_feedforward_layernorm pre_feedforward_layernorm q_norm self_attn vision_tower weight;
gemma3n gemma3n_text | decoder | altup_projections altup_unembed_projections correction_coefs down_proj
    embedding_projection gate_proj k_proj linear_left linear_right lm_head modality_router o_proj per_layer_input_gate
    per_layer_model_projection per_layer_projection prediction_coefs q_proj up_proj v_proj | act_fn altup audio_tower
    correct_output_scale embed_audio embed_scale embed_tokens embed_tokens_per_layer embed_vision
    embedding_post_projection_norm hard_embedding_norm input_layernorm k_norm language_model laurel layers mlp model
    norm per_layer_input_scale per_layer_projection_norm per_layer_projection_scale post_attention_layernorm
    post_feedforward_layernorm post_laurel_norm post_per_layer_input_norm pre_feedforward_layernorm q_norm
    router_input_scale router_norm self_attn soft_embedding_norm std_multiplier v_norm vision_tower weight;
gemma4 gemma4_text | decoder | down_proj embedding_projection experts gate_proj gate_up_proj k_proj linear lm_head
    o_proj per_layer_input_gate per_layer_model_projection per_layer_projection proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn audio_tower embed_audio embed_scale embed_tokens embed_tokens_per_layer embed_vision
    embedding_pre_projection_norm experts input_layernorm input_max input_min k_norm language_model layer_scalar layers
    mlp model norm output_max output_min per_expert_scale per_layer_projection_norm post_attention_layernorm
    post_feedforward_layernorm post_feedforward_layernorm_1 post_feedforward_layernorm_2 post_per_layer_input_norm
    pre_feedforward_layernorm pre_feedforward_layernorm_2 q_norm router scale self_attn v_norm vision_tower weight;
gemma4_assistant gemma4_unified_assistant | decoder | centroids lm_head post_projection pre_projection |
    masked_embedding model token_ordering;
gemma4_unified gemma4_unified_text | decoder | down_proj embedding_projection gate_proj k_proj lm_head o_proj q_proj
    up_proj v_proj | act_fn embed_audio embed_scale embed_tokens embed_vision embedding_pre_projection_norm
    input_layernorm k_norm language_model layer_scalar layers mlp model norm post_attention_layernorm
    post_feedforward_layernorm pre_feedforward_layernorm q_norm self_attn v_norm weight;
git | decoder | dense key output query value visual_projection | attention embeddings encoder git image_encoder
    img_temporal_embedding intermediate intermediate_act_fn layer output position_ids self visual_projection;
glm | classifier decoder | down_proj gate_up_proj k_proj lm_head o_proj q_proj score v_proj | activation_fn
    input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm self_attn weight;
glm4 | classifier decoder | down_proj gate_up_proj k_proj lm_head o_proj q_proj score v_proj | activation_fn
    input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm post_mlp_layernorm
    post_self_attn_layernorm self_attn weight;
glm4_moe_lite | decoder | down_proj experts gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj lm_head o_proj q_a_proj
    q_b_proj q_proj up_proj w1 w2 w3 | act_fn e_score_correction_bias experts gate input_layernorm kv_a_layernorm layers
    mlp model norm original_inv_freq post_attention_layernorm q_a_layernorm self_attn shared_experts weight;
glm4v | decoder | down_proj gate_up_proj k_proj lm_head o_proj q_proj v_proj | activation_fn input_layernorm
    language_model layers mlp model norm original_inv_freq post_attention_layernorm post_mlp_layernorm
    post_self_attn_layernorm self_attn visual weight;
glm4v_moe | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn e_score_correction_bias experts gate input_layernorm language_model layers mlp model norm original_inv_freq
    post_attention_layernorm self_attn shared_experts visual weight;
got_ocr2 | decoder | lin1 lin2 lm_head | act language_model model multi_modal_projector vision_tower;
gpt-sw3 gpt2 | classifier decoder | c_attn c_fc c_proj lm_head q_attn score summary | act activation attn crossattention
    first_dropout h last_dropout mlp multiple_choice_head summary transformer wte;
gpt_bigcode | classifier decoder | c_attn c_fc c_proj lm_head q_attn score | act attn bias crossattention h mlp
    transformer wte;
gpt_neo | classifier decoder | c_fc c_proj k_proj lm_head out_proj q_proj score v_proj | act attention attn attn_dropout
    drop dropout h mlp resid_dropout transformer wte;
gpt_neox | classifier decoder | dense dense_4h_to_h dense_h_to_4h lm_head query_key_value score | act attention embed_in
    gpt_neox layers lm_head mlp original_inv_freq;
gpt_neox_japanese | decoder | dense dense_4h_to_h dense_h_to_4h embed_out query_key_value | act attention dense_bias
    embed_in embed_out gpt_neox_japanese layers mlp original_inv_freq;
gpt_oss | classifier decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj score up_proj
    v_proj w1 w2 w3 | bias down_proj_bias experts gate_up_proj_bias input_layernorm layers mlp model norm
    original_inv_freq post_attention_layernorm router self_attn sinks weight;
gptj | classifier decoder | fc_in fc_out k_proj lm_head out_proj q_proj score v_proj | act attn embed_positions h mlp
    transformer wte;
granite_swa | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn input_layernorm layers
    mlp model norm original_inv_freq post_attention_layernorm rotary_embs self_attn sinks weight;
granitemoe | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn block_sparse_moe experts input_layernorm layers model norm original_inv_freq post_attention_layernorm router
    self_attn weight;
granitemoe_swa | decoder | down_proj experts gate_proj gate_up_proj input_linear k_proj lm_head o_proj output_linear
    q_proj up_proj v_proj w1 w2 w3 | act_fn activation block_sparse_moe experts input_layernorm layers model norm
    original_inv_freq post_attention_layernorm rotary_embs router self_attn shared_mlp sinks weight;
granitemoehybrid | decoder | down_proj experts gate_proj gate_up_proj in_proj input_linear k_proj lm_head o_proj
    out_proj output_linear q_proj up_proj v_proj w1 w2 w3 | A_log D act_fn activation block_sparse_moe dt_bias experts
    input_layernorm layers mamba model norm original_inv_freq post_attention_layernorm router self_attn shared_mlp
    weight;
granitemoeshared | decoder | down_proj experts gate_proj gate_up_proj input_linear k_proj lm_head o_proj output_linear
    q_proj up_proj v_proj w1 w2 w3 | act_fn activation block_sparse_moe experts input_layernorm layers model norm
    original_inv_freq post_attention_layernorm router self_attn shared_mlp weight;
gte | classifier | classifier decoder dense down_proj gate_proj k_proj o_proj q_proj up_proj v_proj | act_fn activation
    embeddings gte layers lm_head mlp original_inv_freq pooler self_attn;
helium llama ministral ministral3 mistral qwen2 seed_oss smollm3 | classifier decoder | down_proj gate_proj k_proj
    lm_head o_proj q_proj score up_proj v_proj | act_fn input_layernorm layers mlp model norm original_inv_freq
    post_attention_layernorm self_attn weight;
hrm_text | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | H_module L_module act_fn
    final_norm input_layernorm layers mlp model original_inv_freq post_attention_layernorm self_attn z_L_init;
hunyuan_v1_dense | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn
    input_layernorm key_layernorm layers mlp model norm original_inv_freq post_attention_layernorm query_layernorm
    self_attn weight;
hunyuan_v1_moe | classifier decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj score
    up_proj v_proj w1 w2 w3 wg | act_fn experts gate input_layernorm key_layernorm layers mlp model norm
    original_inv_freq post_attention_layernorm query_layernorm self_attn shared_mlp weight;
hy_v4 | decoder | down_proj experts gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj lm_head o_proj q_a_proj q_b_proj
    up_proj w1 w2 w3 weights_proj wk wq_b | act_fn attn_hc base e_score_correction_bias experts ffn_hc fn gate hc_base
    hc_fn hc_head hc_scale indexer input_layernorm input_norm kv_a_layernorm layers mlp model norm original_inv_freq
    post_attention_layernorm q_a_layernorm scale self_attn shared_experts sinks weight;
hyperclovax | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn input_layernorm layers
    mlp model norm original_inv_freq post_attention_layernorm post_norm1 post_norm2 self_attn weight;
ibert | classifier | decoder dense key out_proj query value | LayerNorm activation attention bias classifier embeddings
    embeddings_act1 embeddings_act2 encoder ibert intermediate intermediate_act_fn key_activation layer lm_head
    ln_input_act output output_activation pooler position_embeddings position_ids pre_intermediate_act pre_output_act
    query_activation self softmax token_type_embeddings value_activation word_embeddings;
idefics3 | decoder | lm_head proj | connector layers mlp modality_projection model self_attn text_model vision_model
    weight;
inkling2_loop_text | decoder | down_proj experts forget_gate_proj gate_proj gate_up_proj linear lm_head
    message_gate_proj sink_proj up_proj w1 w2 w3 weight_proj | act_fn attention_input e_score_correction_bias embed_norm
    embed_tokens experts final_input gate gate_softcap input_layernorm k_input_layernorm k_message_gate k_proj l2_clip
    language_model layers log_scale logit_softcap message_input mlp mlp_input mlp_message_gate model norm o_proj
    post_attention_convolution post_attention_layernorm post_mlp_convolution proj q_input_layernorm q_message_gate
    q_proj query relative_position_bias scale sconv score_fn self_attn static_weight up_softcap v_input_layernorm
    v_message_gate v_proj vision_tower weight;
inkling2_text | decoder | down_proj experts gate_proj gate_up_proj linear lm_head sink_proj up_proj w1 w2 w3 weight_proj
    | act_fn attention_input e_score_correction_bias embed_norm embed_tokens experts final_input gate gate_softcap
    input_layernorm k_input_layernorm k_proj l2_clip language_model layers log_scale logit_softcap mlp mlp_input model
    norm o_proj post_attention_convolution post_attention_layernorm post_mlp_convolution proj q_input_layernorm q_proj
    query relative_position_bias scale sconv score_fn self_attn static_weight up_softcap v_input_layernorm v_proj
    vision_tower weight;
inkling_text | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj r_proj up_proj v_proj w1
    w2 w3 | act_fn attn_sconv audio_tower down_proj e_score_correction_bias embed_norm embed_tokens experts gate
    gate_proj global_scale input_layernorm k_norm k_sconv language_model layers mlp mlp_sconv model norm
    post_attention_layernorm proj q_norm rel_logits_proj self_attn shared_experts up_proj v_sconv vision_tower weight;
internvl lfm2_vl llava | decoder | lm_head | language_model model multi_modal_projector vision_tower;
jais2 | decoder | down_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn layers mlp model original_inv_freq
    self_attn;
jamba | classifier decoder | down_proj dt_proj experts gate_proj gate_up_proj in_proj k_proj lm_head o_proj out_proj
    q_proj score up_proj v_proj w1 w2 w3 x_proj | A_log D act_fn b_layernorm c_layernorm dt_layernorm experts
    feed_forward final_layernorm input_layernorm layers mamba model pre_ff_layernorm router self_attn weight;
jetmoe | classifier decoder | kv_proj layer lm_head score | activation bias experts input_layernorm input_linear layers
    mlp model norm original_inv_freq output_linear post_attention_layernorm router self_attention weight;
jina_embeddings_v3 | classifier | decoder dense fc1 fc2 k_proj o_proj out_proj q_proj v_proj | activation activation_fn
    bias classifier embeddings layers lm_head mlp original_inv_freq pooler position_ids roberta self_attn
    token_type_ids;
kimi_linear | decoder | b_proj down_proj experts f_a_proj f_b_proj g_a_proj g_b_proj gate_proj gate_up_proj k_proj
    kv_a_proj_with_mqa kv_b_proj lm_head o_proj q_a_proj q_b_proj q_proj up_proj v_proj w1 w2 w3 | A_log act_fn dt_bias
    e_score_correction_bias experts forget_gate gate input_layernorm kv_a_layernorm layers mlp model norm o_norm
    post_attention_layernorm q_a_layernorm self_attn shared_experts weight;
kolibri1 | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn e_score_correction_bias experts gate input_layernorm k_norm layers mlp model norm original_inv_freq
    post_attention_layernorm post_mlp_layernorm post_self_attn_layernorm q_norm self_attn shared_experts weight;
kolibri1_1 | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn e_score_correction_bias experts gate indexer input_layernorm k_norm layers mlp model norm original_inv_freq
    post_attention_layernorm post_mlp_layernorm post_self_attn_layernorm q_norm self_attn shared_experts weight;
laguna | decoder | down_proj experts g_proj gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3
    | act_fn e_score_correction_bias experts gate input_layernorm k_norm layers mlp model norm post_attention_layernorm
    q_norm self_attn shared_experts weight;
lara_mini | decoder | down_proj experts gate_proj gate_up_proj in_proj_a in_proj_b in_proj_qkv in_proj_z k_proj lm_head
    o_proj out_proj q_proj up_proj v_proj w1 w2 w3 | A_log act_fn dt_bias experts gate input_layernorm k_norm layers
    linear_attn mlp model norm original_inv_freq post_attention_layernorm q_norm self_attn shared_expert weight;
layoutlm | classifier | classifier decoder dense key query value | LayerNorm activation attention bias cls embeddings
    encoder intermediate intermediate_act_fn layer layoutlm output pooler position_ids predictions self transform
    transform_act_fn;
layoutlmv2 | classifier | classifier dense key qkv_linear query rel_pos_bias rel_pos_x_bias rel_pos_y_bias value
    visual_proj | activation attention embeddings encoder intermediate intermediate_act_fn layer layoutlmv2 output
    pooler position_ids q_bias self v_bias visual;
layoutlmv3 | classifier | dense key out_proj query rel_pos_bias rel_pos_x_bias rel_pos_y_bias value | attention
    classifier cls_token embeddings encoder intermediate intermediate_act_fn layer layoutlmv3 output patch_embed
    pos_embed position_ids self visual_bbox;
lfm2 | decoder | in_proj k_proj lm_head out_proj q_proj v_proj w1 w2 w3 | conv embedding_norm feed_forward ffn_norm
    k_layernorm layers model operator_norm original_inv_freq q_layernorm self_attn weight;
lfm2_moe | decoder | down_proj experts gate_proj gate_up_proj in_proj k_proj lm_head out_proj q_proj up_proj v_proj w1
    w2 w3 | act_fn conv embedding_norm expert_bias experts feed_forward ffn_norm gate k_layernorm layers model
    operator_norm original_inv_freq q_layernorm self_attn weight;
lfm3 | decoder | g_proj in_proj k_proj lm_head o_proj out_proj q_proj v_proj w1 w2 w3 | conv embedding_norm feed_forward
    ffn_norm k_norm layers model operator_norm post_ffn_norm post_operator_norm q_norm self_attn weight;
lilt | classifier | box_linear_embeddings dense key layout_key layout_query layout_value out_proj query value |
    activation attention classifier embeddings encoder intermediate intermediate_act_fn layer layout_embeddings
    layout_intermediate layout_output lilt output pooler position_ids self;
llama4 llama4_text | decoder | down_proj gate_proj k_proj linear lm_head o_proj q_proj router up_proj v_proj | act_fn
    activation_fn down_proj experts feed_forward gate_up_proj input_layernorm language_model layers model
    multi_modal_projector norm original_inv_freq post_attention_layernorm qk_norm self_attn shared_expert unfold
    vision_model weight;
longcat_flash | decoder | classifier down_proj experts gate_proj gate_up_proj kv_a_proj_with_mqa kv_b_proj lm_head
    o_proj q_a_proj q_b_proj up_proj w1 w2 w3 | act_fn e_score_correction_bias experts input_layernorm kv_a_layernorm
    layers mlp mlps model norm original_inv_freq post_attention_layernorm q_a_layernorm router self_attn weight;
longformer | classifier | decoder dense key key_global out_proj query query_global value value_global | activation
    attention bias classifier embeddings encoder intermediate intermediate_act_fn layer lm_head longformer output pooler
    self;
luke | classifier | classifier decoder dense e2e_query e2w_query entity_embedding_dense key query value w2e_query |
    activation attention bias embeddings encoder entity_embeddings entity_predictions intermediate intermediate_act_fn
    layer lm_head loss_fn luke output pooler self transform transform_act_fn;
mamba | decoder | dt_proj in_proj lm_head out_proj x_proj | A_log D backbone embeddings layers mixer norm norm_f weight;
mamba2 | decoder | in_proj lm_head out_proj | A_log D backbone dt_bias embeddings layers mixer norm norm_f weight;
marian | decoder | fc1 fc2 k_proj lm_head out_proj q_proj v_proj | activation_fn decoder embed_positions encoder
    encoder_attn final_logits_bias layers lm_head model self_attn;
markuplm | classifier | classifier decoder dense inner2emb key query value xpath_unitseq2_embeddings
    xpath_unitseq2_inner | activation attention bias embeddings encoder intermediate intermediate_act_fn layer markuplm
    output pooler position_ids predictions self transform transform_act_fn xpath_embeddings xpath_subs_sub_embeddings
    xpath_tag_sub_embeddings;
megatron-bert | classifier encoder | classifier decoder dense key query seq_relationship value | activation attention
    bert bias cls crossattention embeddings encoder intermediate intermediate_act_fn layer output pooler position_ids
    predictions self transform transform_act_fn;
mellum | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn experts gate input_layernorm k_norm layers mlp model norm post_attention_layernorm q_norm self_attn weight;
mimo_v2_flash | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3
    | act_fn e_score_correction_bias experts gate input_layernorm layers mlp model norm post_attention_layernorm
    self_attn sinks weight;
minicpm3 | classifier decoder | down_proj gate_proj kv_a_proj_with_mqa kv_b_proj lm_head o_proj q_a_proj q_b_proj q_proj
    score up_proj | act_fn embed_scale embed_tokens input_layernorm kv_a_layernorm layers mlp model norm
    original_inv_freq post_attention_layernorm q_a_layernorm self_attn weight;
minicpm5_moe | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_gate_proj up_proj v_proj w1 w2
    w3 | act_fn e_score_correction_bias experts gate input_layernorm layers mlp model norm original_inv_freq
    post_attention_layernorm self_attn shared_experts weight;
minimax | classifier decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj out_proj output_gate
    q_proj qkv_proj score up_proj v_proj w1 w2 w3 | act_fn experts gate input_layernorm layers mlp model norm
    original_inv_freq post_attention_layernorm self_attn weight;
minimax_m2 | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn e_score_correction_bias experts gate input_layernorm k_norm layers mlp model norm original_inv_freq
    post_attention_layernorm q_norm self_attn weight;
minimax_m3_vl_text | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1
    w2 w3 | e_score_correction_bias experts gate indexer input_layernorm k_norm language_model layers mlp model
    multi_modal_projector norm original_inv_freq post_attention_layernorm q_norm self_attn shared_experts vision_tower
    weight;
mistral3 | decoder | lm_head | language_model model multi_modal_projector vision_tower weight;
mixtral | classifier decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj score up_proj
    v_proj w1 w2 w3 | act_fn experts gate input_layernorm layers mlp model norm original_inv_freq
    post_attention_layernorm self_attn weight;
mllama | decoder | down_proj gate_proj k_proj lm_head multi_modal_projector o_proj q_proj up_proj v_proj | act_fn
    cross_attn cross_attn_attn_gate cross_attn_mlp_gate gate input_layernorm k_norm language_model layers mlp model norm
    original_inv_freq post_attention_layernorm q_norm self_attn vision_model weight;
mobilebert | classifier | classifier decoder dense embedding_transformation key query seq_relationship value | LayerNorm
    attention bias bottleneck cls embeddings encoder ffn input intermediate intermediate_act_fn layer mobilebert output
    pooler position_ids predictions self transform transform_act_fn weight;
modernbert | classifier | Wi Wo Wqkv classifier decoder dense | act attn attn_norm decoder embeddings head layers mlp
    model out_drop;
modernbert-decoder | classifier decoder | Wi Wo classifier decoder dense k_proj q_proj v_proj | act attn attn_norm
    decoder embeddings head layers lm_head mlp model;
modernvbert | classifier | classifier dense lm_head modality_projection | act connector head lm_head model
    projection_head text_model vision_model;
moshi | decoder | fc1 fc2 input_projections k_proj linear lm_head lm_heads o_proj q_proj v_proj | activation_fn
    audio_encoder decoder depth_decoder embed_tokens input_layernorm layers mlp model norm original_inv_freq
    post_attention_layernorm rotary_emb self_attn weight;
moss_transcribe_diarize | decoder | lm_head | audio_tower language_model model multi_modal_projector;
mpnet | classifier | decoder dense k o out_proj q v | activation attention attn bias classifier embeddings encoder
    intermediate intermediate_act_fn layer lm_head mpnet output pooler position_ids;
mpt | classifier decoder | Wqkv down_proj lm_head out_proj score up_proj | act attn blocks ffn lm_head score transformer
    wte;
mra | classifier | decoder dense key out_proj query value | attention bias classifier cls embeddings encoder
    intermediate intermediate_act_fn layer mra output position_ids predictions self token_type_ids transform
    transform_act_fn;
mt5 t5 umt5 | classifier | dense k lm_head o out_proj q v wi wi_0 wi_1 wo | DenseReluDense EncDecAttention SelfAttention
    act block classification_head decoder embed_tokens encoder final_layer_norm layer layer_norm transformer weight;
musicgen | decoder | enc_to_dec_proj fc1 fc2 k_proj lm_heads out_proj q_proj v_proj | activation_fn audio_encoder
    decoder embed_positions embed_tokens encoder_attn layers model self_attn text_encoder;
musicgen_melody | decoder | audio_enc_to_dec_proj enc_to_dec_proj fc1 fc2 k_proj lm_heads out_proj q_proj v_proj |
    activation_fn decoder embed_positions embed_tokens layers model self_attn text_encoder;
mvp | classifier encoder | dense fc1 fc2 k_proj lm_head out_proj prompt_trans q_proj v_proj | activation_fn
    classification_head cross_attn_prompt decoder embed_positions encoder encoder_attn final_logits_bias layers model
    self_attn self_attn_prompt;
nanochat | decoder | fc1 fc2 k_proj lm_head o_proj q_proj v_proj | activation_fn input_layernorm k_norm layers mlp model
    norm original_inv_freq post_attention_layernorm q_norm self_attn;
nemotron | classifier decoder | down_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn input_layernorm
    layers mlp model norm original_inv_freq post_attention_layernorm self_attn;
nemotron_h | decoder | down_proj experts fc1_latent_proj fc2_latent_proj in_proj k_proj lm_head o_proj out_proj q_proj
    up_proj v_proj w2 | A_log D act_fn dt_bias e_score_correction_bias embeddings experts fc1_latent_proj
    fc2_latent_proj gate layers mixer model norm norm_f shared_experts weight;
nomic_bert | classifier | classifier decoder dense down_proj gate_proj k_proj o_proj q_proj up_proj v_proj | act_fn
    activation bias cls embeddings layers mlp nomic_bert original_inv_freq pooler position_ids predictions self_attn
    token_type_ids transform transform_act_fn;
nystromformer | classifier | decoder dense key out_proj query value | attention bias classifier cls embeddings encoder
    intermediate intermediate_act_fn layer nystromformer output position_ids predictions self token_type_ids transform
    transform_act_fn;
olmo | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn
    input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm self_attn;
olmo3 | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn k_norm
    layers mlp model norm post_attention_layernorm post_feedforward_layernorm q_norm self_attn weight;
olmo_hybrid | decoder | a_proj b_proj down_proj g_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | A_log
    act_fn input_layernorm k_norm layers linear_attn mlp model norm o_norm original_inv_freq post_attention_layernorm
    post_feedforward_layernorm q_norm rotary_emb self_attn weight;
olmoe | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 | act_fn
    experts gate input_layernorm k_norm layers mlp model norm original_inv_freq post_attention_layernorm q_norm
    self_attn weight;
openai-gpt | classifier decoder | c_attn c_fc c_proj lm_head score summary | act activation attn bias first_dropout h
    last_dropout mlp multiple_choice_head position_ids summary tokens_embed transformer;
opt | classifier decoder | fc1 fc2 k_proj lm_head out_proj project_in project_out q_proj score v_proj | activation_fn
    decoder embed_positions final_layer_norm layers model project_in project_out self_attn;
perceiver | classifier | classifier conv_after_patches dense dense1 dense2 final_layer key query value | * attention
    batchnorm bias conv convnet cross_attention decoder decoding_cross_attention embedding_decoder embeddings encoder
    input_preprocessor intermediate_act_fn latents layernorm2 mask max_pool mlp modalities output
    output_position_encodings output_postprocessor padding perceiver position_embeddings relu self self_attends
    zero_pad_2d;
persimmon | classifier decoder | dense dense_4h_to_h dense_h_to_4h lm_head query_key_value score | act layers mlp model
    original_inv_freq self_attn;
phi | classifier decoder | dense fc1 fc2 k_proj lm_head q_proj score v_proj | activation_fn layers mlp model
    original_inv_freq self_attn;
phi3 | classifier decoder | down_proj gate_up_proj lm_head o_proj qkv_proj score | activation_fn input_layernorm layers
    mlp model norm original_inv_freq post_attention_layernorm self_attn weight;
phi4_multimodal | decoder | down_proj gate_up_proj img_projection_down img_projection_up lm_head o_proj qkv_proj |
    activation_fn audio_embed embed_tokens_extend global_img_feature_extensor image_embed image_token_compression
    img_processor img_processor_padding input_layernorm layers mlp model norm original_inv_freq post_attention_layernorm
    self_attn sub_img_feature_extensor weight;
phimoe | classifier decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj router score up_proj
    v_proj w1 w2 w3 | act_fn experts layers mlp model original_inv_freq rope_init_fn self_attn;
plbart | classifier decoder | dense fc1 fc2 k_proj lm_head out_proj q_proj v_proj | activation_fn classification_head
    decoder embed_positions embed_tokens encoder encoder_attn final_logits_bias layers model self_attn shared;
prophetnet | decoder | intermediate key_proj lm_head out_proj output query_proj relative_pos_embeddings value_proj |
    activation_fn cross_attn decoder encoder feed_forward layers position_embeddings prophetnet self_attn
    word_embeddings;
qwen2_5_vl qwen2_vl | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn input_layernorm
    language_model layers mlp model norm original_inv_freq post_attention_layernorm self_attn visual weight;
qwen2_moe | classifier decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj score
    shared_expert_gate up_proj v_proj w1 w2 w3 | act_fn experts gate input_layernorm layers mlp model norm
    original_inv_freq post_attention_layernorm self_attn shared_expert weight;
qwen3 | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn
    input_layernorm k_norm layers mlp model norm original_inv_freq post_attention_layernorm q_norm self_attn weight;
qwen3_5 qwen3_5_text | classifier decoder | down_proj gate_proj in_proj_a in_proj_b in_proj_qkv in_proj_z k_proj lm_head
    o_proj out_proj q_proj score up_proj v_proj | A_log act_fn dt_bias input_layernorm k_norm language_model layers
    linear_attn mlp model norm original_inv_freq post_attention_layernorm q_norm self_attn visual weight;
qwen3_5_moe qwen3_5_moe_text | decoder | down_proj experts gate_proj gate_up_proj in_proj_a in_proj_b in_proj_qkv
    in_proj_z k_proj lm_head o_proj out_proj q_proj shared_expert_gate up_proj v_proj w1 w2 w3 | A_log act_fn dt_bias
    experts gate input_layernorm k_norm language_model layers linear_attn mlp model norm original_inv_freq
    post_attention_layernorm q_norm self_attn shared_expert visual weight;
qwen3_moe | classifier decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj score up_proj
    v_proj w1 w2 w3 | act_fn experts gate input_layernorm k_norm layers mlp model norm original_inv_freq
    post_attention_layernorm q_norm self_attn weight;
qwen3_next | classifier decoder | down_proj experts gate_proj gate_up_proj in_proj_ba in_proj_qkvz k_proj lm_head o_proj
    out_proj q_proj score shared_expert_gate up_proj v_proj w1 w2 w3 | A_log act_fn dt_bias experts gate input_layernorm
    k_norm layers linear_attn mlp model norm original_inv_freq post_attention_layernorm q_norm self_attn shared_expert
    weight;
qwen3_vl | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn input_layernorm k_norm
    language_model layers mlp model norm original_inv_freq post_attention_layernorm q_norm self_attn visual weight;
qwen3_vl_moe | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn experts gate input_layernorm k_norm language_model layers mlp model norm original_inv_freq
    post_attention_layernorm q_norm self_attn visual weight;
qwen4 qwen4_text | classifier decoder | block_inject_weight down_proj gate_proj in_proj_a in_proj_b in_proj_qkv
    in_proj_z index_qk_proj input_mix_weight_down input_mix_weight_up k_proj lm_head o_proj out_proj q_proj score
    up_proj v_proj | A_log act_fn attn_hyper_connection dt_bias hc_norm hyper_connection_mixer indexer k_layernorm
    k_norm language_model layers linear_attn mlp mlp_hyper_connection model norm original_inv_freq q_layernorm q_norm
    self_attn visual weight;
qwen4_exp qwen4_exp_text qwen4_moe qwen4_moe_text | decoder | block_inject_weight down_proj experts gate_proj
    gate_up_proj in_proj_a in_proj_b in_proj_qkv in_proj_z index_qk_proj input_mix_weight_down input_mix_weight_up
    k_proj key_proj lm_head o_proj out_proj q_proj shared_expert_gate up_proj v_proj value_proj w1 w2 w3 | A_log act_fn
    attn_hyper_connection dt_bias experts gate hc_norm hyper_connection_mixer indexer k_layernorm k_norm language_model
    layer_multipliers layers linear_attn mlp mlp_hyper_connection model ngram_heads_offsets ngram_heads_vocab_sizes norm
    norm_conv norm_key norm_query original_inv_freq ple ple_embedding q_layernorm q_norm self_attn shared_expert visual
    weight;
recurrent_gemma | decoder | down_proj gate_proj k_proj linear_out linear_x linear_y lm_head o_proj q_proj up_proj v_proj
    | act_fn channel_pre_norm final_norm input_gate_bias input_gate_weight layers mlp_block model normalizer
    original_inv_freq recurrent_gate_bias recurrent_gate_weight recurrent_param rg_lru temporal_block temporal_pre_norm
    weight;
reformer | classifier encoder | decoder dense key out_proj query query_key value | act_fn attention bias classifier
    dense embeddings encoder feed_forward layers lm_head mask_value_float16 mask_value_float32 output
    position_embeddings reformer self_attention self_mask_value_float16 self_mask_value_float32 weights;
rembert | classifier encoder | classifier decoder dense embedding_hidden_mapping_in key query value | activation
    attention cls crossattention embeddings encoder intermediate intermediate_act_fn layer output pooler position_ids
    predictions rembert self transform_act_fn;
roberta-prelayernorm | classifier encoder | decoder dense key out_proj query value | activation attention bias
    classifier crossattention embeddings encoder intermediate intermediate_act_fn layer lm_head output pooler
    position_ids roberta_prelayernorm self token_type_ids;
roc_bert | classifier encoder | classifier decoder dense key map_inputs_layer query value | activation attention bias
    cls crossattention embeddings encoder intermediate intermediate_act_fn layer map_inputs_layer output pooler
    position_ids predictions roc_bert self token_type_ids transform transform_act_fn;
roformer | classifier encoder | decoder dense embeddings_project key out_proj query summary value | activation attention
    bias classifier cls crossattention embed_positions embeddings encoder first_dropout intermediate intermediate_act_fn
    last_dropout layer output predictions roformer self summary transform transform_act_fn;
rwkv | decoder | head key output receptance value | attention blocks embeddings feed_forward head rwkv time_decay
    time_first time_mix_key time_mix_receptance time_mix_value time_shift;
smolvlm | decoder | lm_head proj | connector layers mlp modality_projection model self_attn text_model vision_model;
solar_open | decoder | down_proj experts gate_proj gate_up_proj k_proj lm_head o_proj q_proj up_proj v_proj w1 w2 w3 |
    act_fn e_score_correction_bias experts gate input_layernorm layers mlp model norm original_inv_freq
    post_attention_layernorm self_attn shared_experts weight;
squeezebert | classifier | classifier decoder dense | act activation attention bias cls embeddings encoder intermediate
    layernorm layers matmul_qk matmul_qkv output pooler position_ids post_attention predictions softmax transform
    transform_act_fn transformer;
stablelm | classifier decoder | down_proj gate_proj k_proj lm_head o_proj q_proj score up_proj v_proj | act_fn
    k_layernorm layers mlp model norms original_inv_freq post_attention_layernorm q_layernorm self_attn;
starcoder2 | classifier decoder | c_fc c_proj k_proj lm_head o_proj q_proj score v_proj | act layers mlp model
    original_inv_freq self_attn;
t5gemma | classifier | down_proj gate_proj k_proj o_proj out_proj q_proj up_proj v_proj | act_fn cross_attn decoder
    encoder layers lm_head mlp model norm original_inv_freq post_cross_attn_layernorm post_feedforward_layernorm
    post_self_attn_layernorm pre_cross_attn_layernorm pre_feedforward_layernorm pre_self_attn_layernorm score self_attn
    weight;
t5gemma2 | classifier | down_proj gate_proj k_proj o_proj out_proj q_proj up_proj v_proj | act_fn decoder embed_scale
    embed_tokens encoder eoi_embedding k_norm layers lm_head mlp model multi_modal_projector norm
    post_feedforward_layernorm post_self_attn_layernorm pre_feedforward_layernorm pre_self_attn_layernorm q_norm score
    self_attn text_model vision_tower weight;
tapas | classifier | classifier decoder dense key query value | activation attention bias cls crossattention embeddings
    encoder intermediate intermediate_act_fn layer output pooler predictions self tapas transform transform_act_fn;
trocr | decoder | fc1 fc2 k_proj out_proj output_projection q_proj v_proj | activation_fn decoder embed_positions
    embed_tokens encoder_attn layernorm_embedding layers model output_projection self_attn;
ultrabert | classifier | classifier decoder down_proj gate_proj k_proj linear1 linear2 o_proj q_proj up_proj v_proj |
    act_fn decoder head input_layernorm layers mlp model norm post_attention_layernorm self_attn weight;
ultravbert | classifier | classifier linear1 linear2 lm_head modality_projection | act_fn connector head lm_head model
    norm projection_head text_model vision_model weight;
vaultgemma | decoder | down_proj gate_proj k_proj lm_head o_proj q_proj up_proj v_proj | act_fn embed_scale embed_tokens
    input_layernorm layers mlp model norm original_inv_freq pre_feedforward_layernorm self_attn weight;
whisper | decoder | fc1 fc2 k_proj out_proj proj_out q_proj v_proj | activation_fn decoder embed_positions encoder
    encoder_attn layers model proj_out self_attn;
xglm | decoder | fc1 fc2 k_proj lm_head out_proj q_proj v_proj | activation_fn embed_positions embed_tokens encoder_attn
    layers model self_attn;
xlm | classifier encoder | dense dense_0 dense_1 k_lin lin1 lin2 out_lin proj q_lin summary v_lin | act activation
    answer_class attentions embeddings end_logits ffns first_dropout last_dropout layer_norm1 layer_norm2 position_ids
    pred_layer proj sequence_summary start_logits summary transformer;
xlnet | classifier decoder | dense dense_0 dense_1 layer_1 layer_2 lm_loss logits_proj summary | activation
    activation_function ff first_dropout k last_dropout layer lm_loss mask_emb o q r r_r_bias r_s_bias r_w_bias rel_attn
    seg_embed sequence_summary summary transformer v word_embedding;
xlstm | decoder | fgate_preact ifgate_preact igate_preact k lm_head ogate_preact out_proj proj_down proj_up proj_up_gate
    proj_up_gate_z q qkv_opreact v | _inference_fn _train_fn act_fn backbone bias blocks embeddings ffn lm_head
    mlstm_backend mlstm_layer multihead_norm norm_ffn norm_mlstm ogate_act_fn out_norm weight;
xmod | classifier encoder | decoder dense dense1 dense2 key out_proj query value | * activation adapter_act_fn
    adapter_layer_norm adapter_modules attention bias classifier crossattention embeddings encoder intermediate
    intermediate_act_fn layer lm_head output pooler position_ids roberta self token_type_ids;
yoso | classifier | decoder dense key out_proj query value | attention bias classifier cls embeddings encoder
    intermediate intermediate_act_fn layer output position_ids predictions self token_type_ids transform
    transform_act_fn yoso;
youtu | decoder | down_proj gate_proj kv_a_proj_with_mqa kv_b_proj lm_head o_proj q_a_proj q_b_proj q_proj up_proj |
    act_fn input_layernorm kv_a_layernorm layers mlp model norm original_inv_freq post_attention_layernorm q_a_layernorm
    self_attn weight;
zamba | classifier decoder | down_proj gate_proj in_proj k_proj linear lm_head o_proj out_proj q_proj score up_proj
    v_proj | A_log D act_fn dt_proj_bias dt_proj_weight feed_forward final_layernorm input_layernorm layers mamba
    mamba_decoder model pre_ff_layernorm self_attn shared_transf weight x_proj_weight;
zamba2 | classifier decoder | down_proj gate_up_proj in_proj k_proj linear lm_head o_proj out_proj q_proj score v_proj |
    A_log D act act_fn dt_bias feed_forward final_layernorm gate_up_proj_adapter_list input_layernorm layers
    linear_k_adapter_list linear_q_adapter_list linear_v_adapter_list mamba mamba_decoder model norm original_inv_freq
    pre_ff_layernorm self_attn shared_transformer weight;
zaya | decoder | down_proj experts fc1 fc2 gate_proj gate_up_proj k_proj lm_head o_proj out_proj q_proj up_proj
    v_proj_current v_proj_delayed w1 w2 w3 | act_fn balancing_biases experts gate hidden_states_bias hidden_states_scale
    input_hidden_states_bias input_hidden_states_scale input_layernorm layers mlp model norm post_attention_layernorm
    post_attention_residual_scale post_mlp_residual_scale qk_norm qkv_proj residual_bias residual_scale router_mlp
    router_states_scale self_attn temp weight;
"""
